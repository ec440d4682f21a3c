"""Decides which of a model's modules a server takes over."""

import ast
import functools
import inspect
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from qlinear import Block, Layer, StoredTensor
from torch import Tensor, nn

from qlinear_frontends import formulas
from qlinear_frontends.connection import UNMATCHED_EXPERTS, Connection, Formula
from qlinear_frontends.modules import input_names

DENSE_TYPES = {"F16", "BF16", "F32", "F64"}


class Names:
    """From a checkpoint's tensors to a model's parameters, as transformers would load them."""

    def __init__(self, model: Any) -> None:
        self.state = model.state_dict(keep_vars=True)
        self.transforms: list[Any] = []
        self.prefix = getattr(model, "base_model_prefix", None)
        if self.prefix is not None:
            from transformers.conversion_mapping import get_model_conversion_mapping

            self.transforms = get_model_conversion_mapping(model)

    def find(self, key: str) -> tuple[str, bool]:
        """The parameter's name, or "", and whether its values are converted on the way."""
        if self.prefix is not None:
            from transformers.core_model_loading import WeightConverter, rename_source_key

            converters = [t for t in self.transforms if isinstance(t, WeightConverter)]
            renamings = [t for t in self.transforms if not isinstance(t, WeightConverter)]
            name, pattern = rename_source_key(key, renamings, converters, self.prefix, self.state)
            if name in self.state:
                return name, pattern is not None
        return key if key in self.state else "", False


class Plan:
    """It looks at no values, so the model may still be on `meta`."""

    def __init__(self, model: nn.Module, connection: Connection) -> None:
        self.model = model
        self.connection = connection
        self.listing = connection.listing
        self.names = Names(model)
        self.tied: dict[str, str] = getattr(model, "all_tied_weights_keys", None) or {}
        # These two go by the modules' names.
        self.experts: dict[str, Block] = {}
        self.linears: dict[str, Layer] = {}
        self.local: Counter[str] = Counter()
        self._probed: dict[object, Formula | None] = {}
        self._tensors_of: dict[str, list[StoredTensor]] = defaultdict(list)
        for tensor in self.listing.tensors.values():
            for user in (*tensor.layers, tensor.block):
                self._tensors_of[user].append(tensor)

        self._choose_experts()
        self._choose_linears()

    def remote_tensors(self) -> set[str]:
        """A tied head's is also the embedding, which is local."""
        own = (layer for name, layer in self.linears.items() if f"{name}.weight" not in self.tied)
        users: list[Block | Layer] = [*self.experts.values(), *own]
        return {tensor.name for user in users for tensor in self._tensors_of[user.name]}

    def mlps(self) -> Iterator[tuple[nn.Module, Block]]:
        """The modules that hold all the layers of a block, and no others."""
        children: dict[str, set[str]] = defaultdict(set)
        for name, layer in self.linears.items():
            children[name.rpartition(".")[0]].add(layer.name)
        blocks = {frozenset(block.layers): block for block in self.listing.blocks.values()}
        for parent, layers in children.items():
            if (block := blocks.get(frozenset(layers))) and not block.experts:
                yield self.model.get_submodule(parent), block

    def _choose_experts(self) -> None:
        for block in self.listing.blocks.values():
            if block.experts and (name := self._module_of(block)):
                formula = self._formula_of(self.model.get_submodule(name), block)
                if formula is not None:
                    self.connection.formulas[block.name] = formula
                    self.experts[name] = block
        for name, module in self.model.named_modules():
            is_stack = any(p.ndim == 3 for p in module.parameters(recurse=False))
            if is_stack and "Experts" in type(module).__name__ and name not in self.experts:
                self.local[UNMATCHED_EXPERTS] += 1

    def _module_of(self, block: Block) -> str:
        # Quantized weights have other names than the model's parameters.
        keys = [tensor.name for tensor in self._tensors_of[block.name]]
        keys += [f"{block.name}.{layer.rpartition('.')[2]}" for layer in block.layers]
        keys += [f"{layer}.weight" for layer in block.layers]
        found = {self.names.find(key)[0] for key in keys if _is_of_first_expert(key, block)} - {""}
        parents = {parameter.rpartition(".")[0] for parameter in found}
        if len(parents) != 1:
            return ""
        name = parents.pop()
        # DBRX keeps its weights one module further in.
        if len(input_names(self.model.get_submodule(name))) != 3:
            name = name.rpartition(".")[0]
        parameters = dict(self.model.get_submodule(name).named_parameters(name))
        has_all = all(p.ndim < 3 or len(p) == block.experts for p in parameters.values())
        return name if has_all and parameters.keys() == found else ""

    def _formula_of(self, module: Any, block: Block) -> Formula | None:
        if len(input_names(module)) != 3:
            return None
        settings = {k: v for k, v in vars(module).items() if isinstance(v, int | float | str)}
        settings.pop("layer_idx", None)
        key = (repr(module), *settings.items(), block.intermediate_features, block.clamp)
        if key not in self._probed:
            self._probed[key] = formulas.identify(block, module, lambda x: _probe(module, x))
        return self._probed[key]

    def _choose_linears(self) -> None:
        served = self._layers_by_parameter()
        read_directly = {
            leaf
            for source in {type(module).__module__ for module in self.model.modules()}
            for leaf in _leaves_whose_weights_are_read(source)
        }
        for name, module in self.model.named_modules():
            if not _is_linear(module):
                continue
            layer = served.get(f"{name}.weight")
            if layer is None or not _fits(module, layer):
                self.local["layers that the server lacks"] += 1
                continue
            parent, _, leaf = name.rpartition(".")
            tensors = self._tensors_of[layer.name]
            is_at_hand = all(tensor.dtype in DENSE_TYPES for tensor in tensors)
            if is_at_hand and (layer.out_features < 16 or re.search(r"router|\.gate$", name)):
                self.local["layers too small for a call"] += 1
            elif is_at_hand and (leaf in read_directly or _is_fused(self.model, parent)):
                self.local["layers whose weights the model reads itself"] += 1
            else:
                self.linears[name] = layer

    def _layers_by_parameter(self) -> dict[str, Layer]:
        in_remote_experts = {block.name for block in self.experts.values()}
        served: dict[str, Layer] = {}
        for layer in self.listing.layers.values():
            first = self._tensors_of[layer.name][0]
            if first.block in in_remote_experts:
                continue
            is_tied_head = not first.name.startswith(f"{layer.name}.")
            name, is_converted = self.names.find(
                first.name if is_tied_head else f"{layer.name}.weight"
            )
            if is_converted or len(first.layers) > 1:
                continue
            if is_tied_head:
                served |= {head: layer for head, source in self.tied.items() if source == name}
            served[name] = layer
        return served


def _is_of_first_expert(key: str, block: Block) -> bool:
    """The other experts' tensors go into the same parameters."""
    return not re.match(r"\.[1-9]\d*\.", key.removeprefix(block.name))


def _probe(module: Any, x: Tensor) -> Any:
    """Half of expert 0 and half of expert 1, with weights that take no memory."""
    ones = {
        name: torch.full((), float("bias" not in name), dtype=x.dtype, device="cpu").expand(p.shape)
        for name, p in module.named_parameters()
    }
    ids = torch.tensor([[0, 1]] * len(x), device="cpu")
    weights = torch.tensor([[0.25, 0.75]] * len(x), dtype=x.dtype, device="cpu")
    # transformers' faster implementations would copy the weights of all experts.
    config = getattr(module, "config", None)
    chosen = getattr(config, "_experts_implementation_internal", None)
    if config is not None:
        config._experts_implementation_internal = "eager"
    try:
        with torch.device("cpu"):
            rows = x[None] if type(module).__name__ == "DbrxExperts" else x
            return torch.func.functional_call(module, ones, (rows, ids, weights))
    finally:
        if config is not None:
            config._experts_implementation_internal = chosen


def _is_linear(module: nn.Module) -> bool:
    # Other subclasses of Linear, such as routers, do more in a forward of their own.
    kind = type(module)
    return kind.forward is nn.Linear.forward or kind.__name__ in ("Conv1D", "FalconLinear")


def _is_fused(model: nn.Module, name: str) -> bool:
    """PyTorch's own modules hand their layers' weights to fused kernels."""
    kinds = nn.MultiheadAttention | nn.TransformerEncoderLayer
    return isinstance(model.get_submodule(name), kinds)


def _fits(module: Any, layer: Layer) -> bool:
    shape = module.weight.shape if isinstance(module, nn.Linear) else module.weight.shape[::-1]
    has_bias = module.bias is not None
    return (*shape, has_bias) == (layer.out_features, layer.in_features, layer.has_bias)


@functools.cache
def _leaves_whose_weights_are_read(python_module: str) -> set[str]:
    """As in Mamba's `self.dt_proj.weight @ x`. A use that this misses raises when it runs."""
    if python_module.startswith("torch."):
        return set()
    try:
        tree = ast.parse(inspect.getsource(sys.modules[python_module]))
    except (OSError, TypeError):
        return set()
    running = (
        ast.unparse(node)
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and not re.search("init|tie|embeddings", node.name)
    )
    use = r"\.(\w+)\.(?:weight|bias)\b(?!\.(?:dtype|device|shape)|, torch\.Tensor\))"
    return {leaf for code in running for leaf in re.findall(use, code)}
