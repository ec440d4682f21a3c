"""What a server has. The fields are those of the messages in the protos."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Layer:
    name: str
    out_features: int
    in_features: int
    format: str
    bytes: int
    has_bias: bool
    kernel: str
    quantization_error: float


@dataclass(frozen=True)
class Clamp:
    """Where a gated block limits its values. ClampKind, in the protos, has the formulas."""

    kind: Literal["none", "before_activation", "after_activation", "swiglu"]
    limit: float = 0
    alpha: float = 0


@dataclass(frozen=True)
class Block:
    name: str
    out_features: int
    in_features: int
    intermediate_features: int
    experts: int
    gated: bool
    activation: str
    clamp: Clamp | None = None
    layers: tuple[str, ...] = ()


@dataclass(frozen=True)
class StoredTensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    sample: bytes
    layers: tuple[str, ...]
    block: str


@dataclass(frozen=True)
class Listing:
    model: str
    device: str
    layers: dict[str, Layer]
    blocks: dict[str, Block]
    tensors: dict[str, StoredTensor] = field(default_factory=dict)


@dataclass(frozen=True)
class Model:
    name: str
    path: str
    layers: int
    bytes: int
    fingerprint: int
