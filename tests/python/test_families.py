"""Every block of every family that the server knows, against that family's own module."""

import json
import re

import pytest
import torch
import transformers
from conftest import ROOT, relative_error

if not transformers.__version__.startswith("5.21."):
    pytest.skip("the families are those of the pinned transformers", allow_module_level=True)

import tiny_models

TABLE = (ROOT / "server/checkpoint/families.cc").read_text()
LISTED = " ".join(re.findall(r'\.types = ((?:"[^"]*"\s*)+)', TABLE)).replace('"', " ").split()
KNOWN = {tiny_models.package_of(name) for name in LISTED if name in transformers.CONFIG_MAPPING}
WRAPPERS = {"llava", "mistral3", "paligemma"}
# The first have no formula, and Pixtral has one only as the tower of a wrapper.
LEFT_OUT = {"clvp", "decision_transformer", "imagegpt", "openai", "pixtral"}
WITH_EXPERTS = tiny_models.packages_with_experts()
IDS = torch.tensor([[0, 1], [3, 2], [1, 3]])
WEIGHTS = torch.tensor([[0.5, -1.0], [2.0, 0.25], [1.0, 1.0]])


def inputs(width):
    return torch.randn(len(IDS), width, generator=torch.Generator().manual_seed(0))


def each_expert(module, x):
    """The outputs of all experts, for the families whose modules take no ids and weights."""
    if isinstance(module, torch.nn.ModuleDict):
        return [expert(x) for expert in module.values()]
    if type(module).__name__ == "Llama4TextExperts":
        return module(x.repeat(4, 1)).split(len(x))
    if type(module).__name__ == "JetMoeMoE":
        gate, up = module.input_linear(x.repeat(4, 1), [len(x)] * 4).chunk(2, dim=-1)
        return module.output_linear(module.activation(gate) * up, [len(x)] * 4).split(len(x))
    return None


def routed_output(module, x):
    if type(module).__name__ == "InklingSharedExperts":
        return module(x, WEIGHTS)
    if (outputs := each_expert(module, x)) is not None:
        chosen = torch.stack(list(outputs))[IDS, torch.arange(len(x))[:, None]]
        return (chosen * WEIGHTS[..., None]).sum(1)
    return module(x[None] if type(module).__name__ == "DbrxExperts" else x, IDS, WEIGHTS)


def own_outputs(model, widths):
    """Of each MLP and set of experts, for each of the widths that it takes."""
    for name, module in model.named_modules():
        is_mlp = re.search(r"(?i:mlp)$|DenseActDense$|FeedForward$", type(module).__name__)
        if not (is_mlp or tiny_models.is_routed(module)) or any(
            p.is_meta for p in module.parameters()
        ):
            continue
        shapes = {side for parameter in module.parameters() for side in parameter.shape}
        for x in map(inputs, widths & shapes):
            more = [torch.zeros_like(x)] if type(module).__name__ == "BloomMLP" else []
            try:
                y = (
                    routed_output(module, x)
                    if tiny_models.is_routed(module)
                    else module(x[None], *more)
                )
            except (RuntimeError, ValueError):  # Another width, or a module that holds an MLP.
                continue
            if isinstance(y, torch.Tensor):
                yield name, y.reshape(len(x), -1)


def served_outputs(client, blocks):
    for block in blocks:
        x = inputs(block.in_features)
        if not block.experts:
            yield block.name, client.feed_forward(block.name, x)
        elif block.experts == IDS.shape[1]:  # Shared ones, which every row uses.
            yield block.name, client.feed_forward(block.name, x, IDS[[0] * len(x)], WEIGHTS)
        for first in range(0, block.experts - 3, 4):  # ERNIE's for images follow those for text.
            yield block.name, client.feed_forward(block.name, x, IDS + first, WEIGHTS)


def without_activations(value):
    if not isinstance(value, dict):
        return value
    kept = (key for key in value if not re.fullmatch(tiny_models.ACTIVATION_KEYS, key))
    return {key: without_activations(value[key]) for key in kept}


@pytest.mark.parametrize("package", sorted((KNOWN | WRAPPERS | WITH_EXPERTS) - LEFT_OUT))
@torch.no_grad()
def test_blocks_compute_what_their_modules_do(loader, package):
    root, client = loader
    model_type = tiny_models.outermost_type(package)
    model, values = tiny_models.build(tiny_models.default_config(model_type, "quick_gelu"))
    model.save_pretrained(root / package, state_dict=values)

    def load(config=None, **options):
        if config is not None:
            (root / package / "config.json").write_text(json.dumps(config))
        client.load_model(package, name="tiny", **options)
        return client.list_layers()

    blocks = [block for block in load().blocks.values() if block.activation]
    own = list(own_outputs(model, {block.in_features for block in blocks}))
    matches = [
        (block, module)
        for block, y in served_outputs(client, blocks)
        for module, expected in own
        if y.shape == expected.shape and relative_error(y, expected) < 2e-5
    ]
    assert blocks
    assert {block for block, _ in matches} == {block.name for block in blocks}

    routed = {
        name
        for name, module in model.named_modules()
        if tiny_models.is_routed(module) and not any(p.is_meta for p in module.parameters())
    }
    assert routed or package not in WITH_EXPERTS
    # Its experts' outputs are normalized one by one, which no block does.
    assert routed <= {module for _, module in matches} or package == "muse_spark"

    for layer in load(quantize="int8").layers.values():
        if layer.out_features == 4 and "connection" not in layer.name:  # One for each expert.
            assert layer.format == "fp32", layer.name

    # Saved configs leave out what is as usual.
    usual = json.loads(tiny_models.default_config(model_type).to_json_string(use_diff=False))
    assert load(without_activations(usual)).blocks == load(usual).blocks
