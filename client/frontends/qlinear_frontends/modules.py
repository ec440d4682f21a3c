"""Modules that call a server, and the ways to turn a model's own modules into them."""

import functools
import inspect
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from qlinear import Block, Client, Layer
from torch import Tensor, nn

from qlinear_frontends import formulas, operators
from qlinear_frontends.connection import Connection


class _Remote(nn.Module):
    def __init__(self, client: Client, name: str, *, model: str = "") -> None:
        super().__init__()
        self._attach(Connection(client, model), name)

    def _attach(self, connection: Connection, name: str) -> None:
        self.connection = connection
        self.connection_id = connection.id
        self.client = connection.client
        self.model = connection.model
        self.name = name

    def extra_repr(self) -> str:
        return repr(self.name)

    def _load_from_state_dict(self, state: Any, prefix: str, *rest: Any) -> None:
        for key in state:
            if key.startswith(prefix) and key[len(prefix) :].split(".")[0] not in self._modules:
                raise ValueError(f"{key} cannot be loaded: {self.name} is on a qlinear server")


class RemoteLinear(_Remote):
    """In place of nn.Linear. The server adds the bias."""

    def forward(self, x: Tensor) -> Tensor:
        return operators.gemv(x, self.connection_id, self.name)


class RemoteMLP(_Remote):
    """A whole MLP in one round trip."""

    def forward(self, x: Tensor) -> Tensor:
        return operators.feed_forward(x, self.connection_id, self.name, None, None)


class RemoteExperts(_Remote):
    """Each token's weighted sum of experts. The ids and weights are [..., top-k]."""

    def forward(self, x: Tensor, expert_ids: Tensor, expert_weights: Tensor) -> Tensor:
        return operators.feed_forward(x, self.connection_id, self.name, expert_ids, expert_weights)


@dataclass
class _AbsentTensor:
    """Models and adapters ask a weight for its type and device. Any other use fails."""

    name: str
    shape: torch.Size
    dtype: torch.dtype
    device: torch.device

    def __getattr__(self, attribute: str) -> NoReturn:
        raise AttributeError(
            f"{vars(self).get('name')} is on a qlinear server, so it has no {attribute!r}"
        )

    @classmethod
    def __torch_function__(cls, function: Any, *rest: Any) -> NoReturn:
        raise RuntimeError(f"{function.__name__} needs a weight that is on a qlinear server")


class _OffloadedLinear(RemoteLinear, nn.Linear):
    """A Linear to whatever wraps those, as peft does."""

    anchor: Tensor  # It follows the model to other devices and types.
    has_bias: bool

    def _absent(self, suffix: str, *shape: int) -> Any:
        name = f"{self.name}.{suffix}"
        return _AbsentTensor(name, torch.Size(shape), self.anchor.dtype, self.anchor.device)

    @property
    def weight(self) -> Any:  # type: ignore[override]
        return self._absent("weight", self.out_features, self.in_features)

    @property
    def bias(self) -> Any:  # type: ignore[override]
        return self._absent("bias", self.out_features) if self.has_bias else None


class _OffloadedExperts(RemoteExperts):
    def forward(self, *inputs: Tensor, **named: Tensor) -> Tensor:
        names: list[str] = vars(self)["input_names"]
        return super().forward(*inputs, *(named[name] for name in names[len(inputs) :]))


@functools.cache
def _folded_class(original: Any) -> Any:
    class Folded(RemoteMLP, original):  # type: ignore[misc]
        parts: tuple[tuple[str, Any], ...]
        _modules: dict[str, Any]

        def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
            # An adapter replaces a projection, and a hook wants to see it run.
            is_plain = all(
                self._modules[name] is part and not (part._forward_hooks or part._forward_pre_hooks)
                for name, part in self.parts
            )
            if is_plain:
                return RemoteMLP.forward(self, *inputs, *named.values())
            return original.forward(self, *inputs, **named)

    Folded.__name__ = original.__name__
    return Folded


def input_names(module: nn.Module) -> list[str]:
    return list(inspect.signature(module.forward).parameters)


# These change a module in place, because a model may hold it under several names.


def _become(module: Any, kind: type, connection: Connection, name: str) -> None:
    module._parameters.clear()
    for leaf in ("weight", "bias", "forward"):
        vars(module).pop(leaf, None)
    module.__class__ = kind
    module._attach(connection, name)


def offload_linear(module: Any, connection: Connection, layer: Layer, anchor: Tensor) -> None:
    _become(module, _OffloadedLinear, connection, layer.name)
    module.in_features, module.out_features = layer.in_features, layer.out_features
    module.has_bias = layer.has_bias
    module.register_buffer("anchor", anchor, persistent=False)


def offload_experts(module: Any, connection: Connection, block: Block) -> None:
    module.input_names = input_names(module)
    module._modules.clear()
    _become(module, _OffloadedExperts, connection, block.name)


def fold_mlp(module: Any, connection: Connection, block: Block, device: torch.device) -> bool:
    """Makes one call of a module whose projections are remote, if the block does all it does."""
    if len(input_names(module)) != 1 or any(True for _ in module.parameters()):
        return False
    modes = {part: part.training for part in module.modules()}
    connection.thread.is_probing = True
    try:
        formula = formulas.identify(block, module.eval(), lambda x: module(x.to(device)[None]))
    finally:
        connection.thread.is_probing = False
        for part, mode in modes.items():
            part.training = mode
    if formula is None:
        return False
    connection.formulas[block.name] = formula
    module.parts = tuple(module.named_children())
    _become(module, _folded_class(module.__class__), connection, block.name)
    return True
