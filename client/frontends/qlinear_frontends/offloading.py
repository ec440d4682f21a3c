"""Moves a model's layers to a server, once it is loaded or while it loads."""

import functools
import os
from collections import Counter
from typing import Any, NoReturn, TypeVar

import torch
from qlinear import Client, Layer
from torch import Tensor, nn

from qlinear_frontends import modules
from qlinear_frontends.checkpoint import another_checkpoint
from qlinear_frontends.connection import EXPERTS, Connection
from qlinear_frontends.plan import Plan

Model = TypeVar("Model", bound=nn.Module)


def from_pretrained(
    path: str | os.PathLike[str],
    client: Client,
    *,
    model: str = "",
    model_class: Any = None,
    **options: Any,
) -> Any:
    """A Hugging Face model in which what the server has is remote, and is never read.

    The rest is loaded from `path`, with `options` for transformers, such as `dtype`. `model_class`
    is AutoModelForCausalLM by default.
    """
    from qlinear_frontends.loading import load  # The rest works without transformers.

    return load(path, Connection.pinned(client, model), model_class, options)


def offload(built: Model, client: Client, *, model: str = "") -> Model:
    """Makes remote what the server has of a loaded model, and frees those weights."""
    plan = Plan(built, Connection.pinned(client, model))
    layers = plan.listing.layers
    for name, layer in plan.linears.items():
        _check_linear(built.get_submodule(name), plan.connection, layer)
    for name, block in plan.experts.items():
        parameters = list(built.get_submodule(name).parameters())
        for expert in {0, block.experts - 1}:
            # Row 0 of an up projection may lie anywhere in a fused parameter.
            for first in (block.layers[0], block.layers[-1]):
                layer = layers[first.replace(f"{block.name}.0.", f"{block.name}.{expert}.")]
                matrices = [
                    torch.unflatten(p, 0, (block.experts, -1))[expert].squeeze(0)
                    for p in parameters
                ]
                _check_row(plan.connection, layer, 0, [m for m in matrices if m.ndim == 2])
    carry_out(plan)
    return built


def carry_out(plan: Plan) -> None:
    built, connection = plan.model, plan.connection
    if not plan.linears and not plan.experts:
        raise connection.nothing_is_remote(plan.local)
    usual = next((p for p in built.parameters() if p.is_floating_point()), torch.empty(0))
    for name, layer in plan.linears.items():
        module: Any = built.get_submodule(name)
        device = usual.device if module.weight.is_meta else module.weight.device
        anchor = torch.empty(0, dtype=module.weight.dtype, device=device)
        modules.offload_linear(module, connection, layer, anchor)
    for name, block in plan.experts.items():
        modules.offload_experts(built.get_submodule(name), connection, block)
    folded = [
        block
        for module, block in plan.mlps()
        if modules.fold_mlp(module, connection, block, torch.device("cpu"))
    ]
    if hasattr(built, "save_pretrained"):
        vars(built)["save_pretrained"] = _refuse_to_save
    if hasattr(built, "load_adapter"):
        vars(built)["load_adapter"] = functools.partial(_load_whole_adapter, built)
    for head in [name for name in plan.tied if name.rpartition(".")[0] in plan.linears]:
        del plan.tied[head]
    remote = {
        EXPERTS: len(plan.experts),
        "MLPs": len(folded),
        "layers": len(plan.linears) - sum(len(block.layers) for block in folded),
    }
    connection.announce(Counter(remote), plan.local)


def _refuse_to_save(*arguments: object, **options: object) -> NoReturn:
    raise RuntimeError("this model cannot be saved: some of its weights are on a qlinear server")


def _load_whole_adapter(built: Any, *arguments: Any, **options: Any) -> Any:
    """transformers only warns of the parts that have no place, as those for remote experts."""
    before = set(getattr(built, "peft_config", ()))
    report = type(built).load_adapter(built, *arguments, **options)
    if lost := sorted(key for key in report.unexpected_keys if "experts" in key):
        built.delete_adapter(list(set(built.peft_config) - before))
        raise ValueError(f"{lost[0]} cannot be loaded: those experts are on a qlinear server")
    return report


def _check_linear(module: Any, connection: Connection, layer: Layer) -> None:
    weight = module.weight if isinstance(module, nn.Linear) else module.weight.T
    for row in (0, layer.out_features // 2):
        _check_row(connection, layer, row, [weight])
    if layer.has_bias:
        zeros = torch.zeros(layer.in_features, dtype=torch.float32, device="cpu")
        bias = connection.client.gemv(layer.name, zeros, model=connection.model)
        if not _is_close(module.bias, bias, 0):
            raise another_checkpoint(connection.listing, f"{layer.name}.bias")


def _check_row(connection: Connection, layer: Layer, row: int, matrices: list[Tensor]) -> None:
    """One of the matrices must have that row of the layer, as a row or as a column."""
    rows = connection.client.dequantize(
        layer.name, model=connection.model, first_row=row, row_count=1
    )
    served = torch.from_numpy(rows[0])
    own = (m[row] for matrix in matrices for m in (matrix, matrix.T) if m.shape[1] == len(served))
    if not any(_is_close(values, served, 3 * layer.quantization_error) for values in own):
        raise another_checkpoint(connection.listing, layer.name)


def _is_close(own: Tensor, served: Tensor, tolerance: float) -> bool:
    rounded, own = served.to(own.dtype).double(), own.detach().cpu().double()
    return bool((own - rounded).norm() <= (tolerance + 1e-6) * own.norm())
