"""The client of qlinear, a gRPC server for quantized linear layers."""

from qlinear import errors
from qlinear.client import Client, Future, Tls
from qlinear.errors import Error
from qlinear.listing import Block, Layer, Listing, Model

__all__ = ["Block", "Client", "Error", "Future", "Layer", "Listing", "Model", "Tls", "errors"]
