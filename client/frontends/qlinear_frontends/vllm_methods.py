"""vLLM's layers hold their weights through a "method". These hold none, and call the server."""

from typing import Any

import torch
from qlinear import Block, Clamp
from qlinear.client import Activation
from torch import Tensor
from vllm.model_executor.layers.fused_moe.fused_moe_method_base import FusedMoEMethodBase
from vllm.model_executor.layers.linear import LinearMethodBase

from qlinear_frontends import operators
from qlinear_frontends.connection import Connection, Formula

_ACTIVATIONS: dict[str, Activation] = {
    "silu": "silu",
    "gelu": "gelu",
    "gelu_tanh": "gelu_tanh",
    "relu2": "relu2",
}


class RemoteLinearMethod(LinearMethodBase):  # type: ignore[misc]
    """vLLM fuses gate and up, so one of its layers may be two of the server's."""

    def __init__(self, connection: Connection, block: Block, layers: tuple[str, ...]) -> None:
        self.connection = connection
        self.connection_id = connection.id
        self.block = block
        self.layers = layers

    def create_weights(self, *layer_and_sizes: Any, **more: Any) -> None:
        pass

    def apply(self, layer: Any, x: Tensor, bias: None = None) -> Tensor:
        parts = [operators.gemv(x, self.connection_id, name) for name in self.layers]
        return torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]


class RemoteExpertsMethod(FusedMoEMethodBase):  # type: ignore[misc]
    def __init__(self, config: Any, connection: Connection, block: Block) -> None:
        super().__init__(config)
        self.connection = connection
        self.connection_id = connection.id
        self.block = block

    def create_weights(self, *layer_and_sizes: Any, **more: Any) -> None:
        pass

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        return None

    def apply(
        self, layer: Any, x: Tensor, topk_weights: Tensor, topk_ids: Tensor, **shared: Any
    ) -> Tensor:
        return operators.feed_forward(
            x, self.connection_id, self.block.name, topk_ids, topk_weights
        )


def formula_of(experts: Any) -> Formula | None:
    """By the rules of vLLM's apply_moe_activation. None if no block computes these experts."""
    config = experts.moe_config
    name, limit = config.activation.value, experts.swiglu_limit or config.swiglu_limit
    if experts.apply_router_weight_on_input:
        return None
    if name == "swigluoai":
        return Formula(None, Clamp("swiglu", 7, 1.702))
    if name == "swigluoai_uninterleave" and experts.swiglu_beta == 1:
        return Formula(None, Clamp("swiglu", limit, experts.swiglu_alpha))
    if name == "swiglustep":
        return Formula("silu", Clamp("after_activation", limit or 7))
    if name == "silu" and limit:
        return Formula("silu", Clamp("before_activation", limit))
    activation = _ACTIVATIONS.get(name.removesuffix("_no_mul"))
    return Formula(activation, Clamp("none")) if activation else None
