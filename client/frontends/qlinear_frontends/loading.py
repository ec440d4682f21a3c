"""Loads a model through transformers, without the weights that are remote.

A quantizer is transformers' way to change a model between building it and filling it.
"""

import copy
import logging
import os
from typing import Any, NoReturn

import transformers
from torch import nn
from transformers.quantizers.auto import register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from qlinear_frontends.checkpoint import check_files
from qlinear_frontends.connection import Connection
from qlinear_frontends.offloading import carry_out
from qlinear_frontends.plan import DENSE_TYPES, Plan

_NOT_FOR_THE_CONFIG = ("dtype", "torch_dtype")
_FOR_BOTH = (
    "cache_dir",
    "force_download",
    "local_files_only",
    "proxies",
    "revision",
    "subfolder",
    "token",
    "trust_remote_code",
)


class _Settings(QuantizationConfigMixin):
    def __init__(self, connection: Connection) -> None:
        self.quant_method: Any = "qlinear"
        self.connection_id = connection.id


@register_quantizer("qlinear")
class _Offloader(HfQuantizer):
    is_trainable = False

    def is_serializable(self) -> bool:
        return False

    def _process_model_before_weight_loading(self, model: Any, **context: Any) -> None:
        settings: Any = self.quantization_config
        connection = Connection.by_id[settings.connection_id]
        headers = check_files(context["checkpoint_files"], connection.listing)
        self.plan = Plan(model, connection)
        _refuse_quantized_leftovers(self.plan, headers)
        tied = {*self.plan.tied, *self.plan.tied.values()}
        for name in (*self.plan.linears, *self.plan.experts):
            if f"{name}.weight" not in tied:
                _hide_parameters(model.get_submodule(name))

    def postprocess_model(self, model: Any, **context: Any) -> None:
        self.remove_quantization_config(model)  # type: ignore[no-untyped-call]
        carry_out(self.plan)


def load(
    path: str | os.PathLike[str], connection: Connection, model_class: Any, options: dict[str, Any]
) -> Any:
    config, options = _load_config(path, options)
    model_class = model_class or transformers.AutoModelForCausalLM
    wants_report = options.pop("output_loading_info", False)
    # It would warn of every tensor that it leaves to the server.
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(logging.ERROR)
    try:
        built, report = model_class.from_pretrained(
            path,
            config=config,
            quantization_config=_Settings(connection),
            output_loading_info=True,
            **options,
        )
    finally:
        transformers.logging.set_verbosity(verbosity)
    if missing := sorted(report["missing_keys"]):
        _refuse(missing)
    return (built, report) if wants_report else built


def _load_config(
    path: str | os.PathLike[str], options: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """Returns it without its quantization, and the options that are left for the model."""
    options = dict(options)
    config = options.pop("config", None)
    if isinstance(config, transformers.PreTrainedConfig):
        config = copy.deepcopy(config)
    else:
        kept = {key: options[key] for key in (*_FOR_BOTH, *_NOT_FOR_THE_CONFIG) if key in options}
        asked = {key: value for key, value in options.items() if key not in _NOT_FOR_THE_CONFIG}
        config, options = transformers.AutoConfig.from_pretrained(
            config or path, return_unused_kwargs=True, **asked
        )
        options |= kept
    for part in (config, config.get_text_config()):
        vars(part).pop("quantization_config", None)
    return config, options


def _hide_parameters(module: nn.Module) -> None:
    """They stay on `meta` as plain attributes, which initializers may touch, but nothing fills."""
    for part in module.modules():
        for name, parameter in list(part.named_parameters(recurse=False)):
            del part._parameters[name]
            vars(part)[name] = parameter.data


def _refuse_quantized_leftovers(plan: Plan, headers: dict[str, dict[str, Any]]) -> None:
    """transformers would take their codes for values, and drop their scales."""
    leftovers = []
    for key in sorted(headers.keys() - plan.remote_tensors()):
        module, _, suffix = key.rpartition(".")
        if headers[key]["dtype"] not in DENSE_TYPES:
            name = plan.names.find(key)[0]
            is_lost = bool(name) and plan.names.state[name].is_floating_point()
        else:
            is_scale = (
                suffix.startswith(("weight_", "scales", "quant")) and not plan.names.find(key)[0]
            )
            is_lost = is_scale and bool(plan.names.find(f"{module}.weight")[0])
        if is_lost:
            leftovers.append(key)
    if leftovers:
        _refuse(leftovers)


def _refuse(names: list[str]) -> NoReturn:
    raise ValueError(
        f"{len(names)} tensors, such as {names[0]}, are neither dense in the checkpoint nor "
        "part of a layer or block that the server has"
    )
