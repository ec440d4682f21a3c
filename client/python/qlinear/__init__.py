"""The client of qlinear, a gRPC server for quantized linear layers."""

from qlinear import errors
from qlinear.client import Client, Future, Tls
from qlinear.errors import Error
from qlinear.listing import Block, Clamp, Layer, Listing, Model, StoredTensor

__all__ = [
    "Block",
    "Clamp",
    "Client",
    "Error",
    "Future",
    "Layer",
    "Listing",
    "Model",
    "StoredTensor",
    "Tls",
    "errors",
]
