"""`vllm serve MODEL --load-format qlinear`: MLPs and routed experts are remote."""

import contextlib
import copy
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
import vllm
from qlinear import Block
from vllm.config import CUDAGraphMode
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase, RowParallelLinear
from vllm.model_executor.model_loader import register_model_loader
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader

from qlinear_frontends.checkpoint import check_files
from qlinear_frontends.connection import (
    EXPERTS,
    UNMATCHED_EXPERTS,
    Connection,
    client_from_environment,
)
from qlinear_frontends.modules import fold_mlp
from qlinear_frontends.vllm_methods import RemoteExpertsMethod, RemoteLinearMethod, formula_of

VERSION = "0.36.0"


@register_model_loader("qlinear")
class Loader(DefaultModelLoader):  # type: ignore[misc]
    def __init__(self, load_config: Any) -> None:
        load_config = copy.copy(load_config)
        load_config.load_format = "safetensors"
        super().__init__(load_config)

    def create_model(self, vllm_config: Any, model_config: Any, prefix: str = "") -> Any:
        _refuse_unsupported(vllm_config)
        # A call waits on the host, which a graph cannot record.
        vllm_config.compilation_config.cudagraph_mode = CUDAGraphMode.NONE
        client, name = client_from_environment()
        with client:
            connection = Connection.pinned(client, name)
        files = self._prepare_weights(model_config.model, None, model_config.revision, False, None)
        check_files(files[1], connection.listing)
        with _Chooser(connection).building():
            model = super().create_model(vllm_config, model_config, prefix)
        self.remote_tensors = _finish(model, connection)
        return model

    def get_all_weights(self, model_config: Any, model: Any) -> Iterator[tuple[str, torch.Tensor]]:
        # They are mapped, so nothing reads those that are left out.
        weights = super().get_all_weights(model_config, model)
        return (weight for weight in weights if weight[0] not in self.remote_tensors)


def _refuse_unsupported(config: Any) -> None:
    parallel = config.parallel_config
    unsupported = {
        f"vLLM {vllm.__version__}, but {VERSION}": vllm.__version__.split("+")[0] != VERSION,
        "tensor parallelism": parallel.tensor_parallel_size > 1,
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "data parallelism": parallel.data_parallel_size > 1,
        "expert parallelism": parallel.enable_expert_parallel or parallel.enable_eplb,
        "LoRA": config.lora_config is not None,
    }
    for what, is_asked in unsupported.items():
        if is_asked:
            raise ValueError(f"--load-format qlinear does not support {what}")


def _place_of(name: str) -> str:
    """From the layer's number on, since vLLM renames what comes before it, and some MLPs."""
    place = re.sub(r"^.*?\.(?=\d+\.)", "", name)
    return re.sub(r"\b(block_sparse_moe|feed_forward|ffn|moe)\b", "mlp", place)


class _Chooser:
    """Gives layers a remote method as they are built, before they allocate any weights.

    A wrong match cannot pass: vLLM then finds a tensor without a place, and a place without one.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.blocks: dict[str, list[Block]] = defaultdict(list)
        for block in connection.listing.blocks.values():
            self.blocks[_place_of(block.name)].append(block)

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        """register_oot matches exact classes only, and would miss subclasses without a word."""
        experts_method, build_linear = RoutedExperts._get_quant_method, LinearBase.__init__

        def method_for(experts: Any, *arguments: Any) -> Any:
            return self._experts_method(experts) or experts_method(experts, *arguments)

        def build(linear: Any, *arguments: Any, **options: Any) -> None:
            build_linear(linear, *arguments, **options)
            linear.quant_method = self._linear_method(linear) or linear.quant_method

        with (
            mock.patch.object(RoutedExperts, "_get_quant_method", method_for),
            mock.patch.object(LinearBase, "__init__", build),
        ):
            yield

    def _find(self, name: str) -> Block | None:
        alike = self.blocks[_place_of(name)]
        return self.connection.listing.blocks.get(name, alike[0] if len(alike) == 1 else None)

    def _experts_method(self, experts: Any) -> RemoteExpertsMethod | None:
        block, config, formula = (
            self._find(experts.layer_name),
            experts.moe_config,
            formula_of(experts),
        )
        shape = config.num_experts, config.hidden_dim, config.is_act_and_mul
        if not block or not formula or shape != (block.experts, block.in_features, block.gated):
            return None
        self.connection.formulas[block.name] = formula
        return RemoteExpertsMethod(config, self.connection, block)

    def _linear_method(self, linear: Any) -> RemoteLinearMethod | None:
        parent, _, leaf = linear.prefix.rpartition(".")
        block = self._find(parent)
        if block is None or block.experts or linear.skip_bias_add:
            return None
        is_down = isinstance(linear, RowParallelLinear)
        named = tuple(layer for layer in block.layers if layer.endswith(f".{leaf}"))
        names = named or (block.layers[-1:] if is_down else block.layers[:-1])
        layers = [self.connection.listing.layers[name] for name in names]
        shape = sum(layer.out_features for layer in layers), layers[0].in_features
        if shape != (linear.output_size, linear.input_size):
            return None
        return RemoteLinearMethod(self.connection, block, names)


def _finish(model: Any, connection: Connection) -> set[str]:
    """Folds the MLPs, and returns the checkpoint's tensors that are remote."""
    remote: Counter[str] = Counter()
    local: Counter[str] = Counter()
    users: set[str] = set()
    mlps: dict[str, Block] = {}
    for name, module in model.named_modules():
        method = getattr(module, "quant_method", None)
        if isinstance(module, RoutedExperts):
            if isinstance(method, RemoteExpertsMethod):
                users.add(method.block.name)
                remote[EXPERTS] += 1
            else:
                local[UNMATCHED_EXPERTS] += 1
        elif isinstance(method, RemoteLinearMethod):
            module.bias = None  # The server adds it.
            users.update(method.layers)
            mlps[name.rpartition(".")[0]] = method.block
        elif isinstance(module, LinearBase):
            local["layers outside the server's MLPs"] += 1
    for name, block in mlps.items():
        is_folded = fold_mlp(
            model.get_submodule(name), connection, block, torch.get_default_device()
        )
        remote["MLPs" if is_folded else "MLPs that take a call for each stage"] += 1
    connection.announce(remote, local)
    tensors = connection.listing.tensors.values()
    return {
        tensor.name for tensor in tensors if not users.isdisjoint((tensor.block, *tensor.layers))
    }
