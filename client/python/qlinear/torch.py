"""PyTorch modules whose weights are on a server. They are for inference, and have no gradients."""

from qlinear_frontends.modules import RemoteExperts, RemoteLinear, RemoteMLP
from qlinear_frontends.offloading import from_pretrained, offload

__all__ = ["RemoteExperts", "RemoteLinear", "RemoteMLP", "from_pretrained", "offload"]
