"""What a server has. The fields are those of LayerInfo, BlockInfo and ModelInfo in the protos."""

from dataclasses import dataclass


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
class Block:
    name: str
    out_features: int
    in_features: int
    intermediate_features: int
    experts: int
    gated: bool
    activation: str


@dataclass(frozen=True)
class Listing:
    model: str
    device: str
    layers: dict[str, Layer]
    blocks: dict[str, Block]


@dataclass(frozen=True)
class Model:
    name: str
    path: str
    layers: int
    bytes: int
    fingerprint: int
