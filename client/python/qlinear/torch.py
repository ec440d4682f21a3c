"""PyTorch modules whose weights are on a server. They are for inference, and have no gradients."""

import inspect
import logging
import os
from typing import Any

import torch
from torch import nn

from qlinear.client import Client
from qlinear.listing import Listing


class _Remote(nn.Module):
    def __init__(self, client: Client, name: str, *, model: str = "") -> None:
        super().__init__()
        self.client = client
        self.name = name
        self.model = model

    def extra_repr(self) -> str:
        return repr(self.name)


class RemoteLinear(_Remote):
    """In place of nn.Linear. The server adds the bias."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.client.gemv(self.name, x, model=self.model)


class RemoteMLP(_Remote):
    """A whole MLP in one round trip."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.client.feed_forward(self.name, x, model=self.model)


class RemoteExperts(_Remote):
    """Each token's weighted sum of experts. The ids and weights are [..., top-k]."""

    def forward(
        self, x: torch.Tensor, expert_ids: torch.Tensor, expert_weights: torch.Tensor
    ) -> torch.Tensor:
        return self.client.feed_forward(self.name, x, expert_ids, expert_weights, model=self.model)


def from_pretrained(
    path: str | os.PathLike[str], client: Client, *, model: str = "", **options: Any
) -> Any:
    """A Hugging Face causal language model in which what the server has is remote.

    The rest is loaded from `path`, with `options` for transformers, such as `dtype`. Routers and
    shared experts' gates keep their place in the model's own code, which also adds shared experts.
    """
    import transformers

    listing = client.list_layers(model)
    config = transformers.AutoConfig.from_pretrained(path)
    for part in (config, config.get_text_config()):
        vars(part).pop("quantization_config", None)
        if "lm_head" in listing.layers:
            part.tie_word_embeddings = False
    family: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]

    # Transformers reads only the tensors that the model has a place for.
    def build(self: Any, *args: Any, **kwargs: Any) -> None:
        family.__init__(self, *args, **kwargs)
        if _offload(self, client, listing) == 0:
            raise ValueError(f"the server's model {listing.model!r} has no layer of {path}")

    members = {"__init__": build, "__module__": family.__module__}
    offloaded: Any = type(family.__name__, (family,), members)
    # It would warn of every tensor that it leaves to the server.
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(logging.ERROR)
    try:
        built, report = offloaded.from_pretrained(
            path, config=config, output_loading_info=True, **options
        )
    finally:
        transformers.logging.set_verbosity(verbosity)

    _refuse_gaps(built, report)
    return built


def _refuse_gaps(built: nn.Module, report: dict[str, Any]) -> None:
    """A local layer would be random without its weights, and wrong without its scales."""
    local = {name.rpartition(".")[0] for name, _ in built.named_parameters()}
    ignored = {key for key in report["unexpected_keys"] if key.rpartition(".")[0] in local}
    if gaps := sorted(
        {*report["missing_keys"], *(key for key in ignored if "scale" in key or "quant" in key)}
    ):
        raise ValueError(
            f"{len(gaps)} tensors, such as {gaps[0]}, are neither dense in the checkpoint nor "
            "part of a layer or block that the server has"
        )


def _offload(built: Any, client: Client, listing: Listing) -> int:
    """Replaces modules, the outermost first, and counts them."""
    replaced = 0
    pending = [name for name, _ in built.named_children()]
    while pending:
        name = pending.pop()
        module = built.get_submodule(name)
        # Checkpoints may lack the model's prefix, and Mixtral's have their own name for the MLP.
        spellings = [
            name,
            name.removeprefix(f"{built.base_model_prefix}."),
            name.replace(".mlp.", ".block_sparse_moe."),
        ]
        for spelling in spellings:
            if kind := _remote_kind(module, spelling, listing):
                remote = kind(client, spelling, model=listing.model)
                remote.weight = torch.empty(0)  # Some families' initializers reach for it.
                built.set_submodule(name, remote)
                replaced += 1
                break
        else:
            pending += [f"{name}.{child}" for child, _ in module.named_children()]
    return replaced


def _remote_kind(module: nn.Module, name: str, listing: Listing) -> type[_Remote] | None:
    if block := listing.blocks.get(name):
        # A module with further inputs, such as a residual, does more than the block.
        inputs = len(inspect.signature(module.forward).parameters)
        if block.activation and inputs == (3 if block.experts else 1):
            return RemoteExperts if block.experts else RemoteMLP
    # A subclass of Linear that is a router has a forward of its own.
    plain = type(module).forward is nn.Linear.forward or type(module).__name__ in (
        "Conv1D",
        "FalconLinear",
    )
    return RemoteLinear if plain and name in listing.layers else None
