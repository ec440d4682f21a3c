"""torch.ops.qlinear: the calls, as operators that a compiler keeps whole."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from qlinear_frontends.connection import Connection, Formula


def _unset_product(x: Tensor, connection: int, layer: str) -> Tensor:
    width = Connection.by_id[connection].listing.layers[layer].out_features
    return x.new_empty((*x.shape[:-1], width))


def _unset_block(x: Tensor, connection: int, block: str, *routing: Tensor | None) -> Tensor:
    width = Connection.by_id[connection].listing.blocks[block].out_features
    return x.new_empty((*x.shape[:-1], width))


def _gemv(x: Tensor, connection: int, layer: str) -> Tensor:
    remote = Connection.by_id[connection]
    # To a probe, each weight is 1.
    if remote.thread.is_probing or x.numel() == 0:
        return _unset_product(x, connection, layer).copy_(x.sum(-1, keepdim=True))
    return remote.gemv(layer, x)


def _feed_forward(
    x: Tensor, connection: int, block: str, ids: Tensor | None, weights: Tensor | None
) -> Tensor:
    if x.numel() == 0:
        return _unset_block(x, connection, block)
    remote = Connection.by_id[connection]
    activation, clamp = remote.formulas.get(block, Formula())
    return remote.client.feed_forward(
        block, x, ids, weights, model=remote.model, activation=activation, clamp=clamp
    )


def _refuse_gradient(gradient: Tensor, width: int) -> Tensor:
    raise RuntimeError("qlinear's layers are for inference, and have no gradients")


def _unset_gradient(gradient: Tensor, width: int) -> Tensor:
    return gradient.new_empty((*gradient.shape[:-1], width))


def _note_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.width, ctx.others = inputs[0].shape[-1], len(inputs) - 1


# A compiler traces this whenever gradients are on, so only the operator in it may raise.
def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    return torch.ops.qlinear.refuse_gradient(gradient, ctx.width), *[None] * ctx.others


def _define(name: str, inputs: str, run: Callable[..., Tensor], fake: Callable[..., Tensor]) -> Any:
    qualified = f"qlinear::{name}"
    torch.library.define(qualified, f"({inputs}) -> Tensor", tags=[torch.Tag.cudagraph_unsafe])
    torch.library.impl(qualified, "default", run)
    torch.library.register_fake(qualified, fake)
    torch.library.register_autograd(qualified, _backward, setup_context=_note_inputs)
    return getattr(torch.ops.qlinear, name).default


_define("refuse_gradient", "Tensor gradient, SymInt width", _refuse_gradient, _unset_gradient)
gemv: Callable[[Tensor, int, str], Tensor] = _define(
    "gemv", "Tensor x, int connection, str layer", _gemv, _unset_product
)
feed_forward: Callable[[Tensor, int, str, Tensor | None, Tensor | None], Tensor] = _define(
    "feed_forward",
    "Tensor x, int connection, str block, Tensor? expert_ids, Tensor? expert_weights",
    _feed_forward,
    _unset_block,
)
