"""Small random models of real families, against the same model run locally."""

import numpy as np
import pytest
import qlinear.torch
import torch
import transformers
from conftest import Server, relative_error
from qlinear.torch import RemoteExperts, RemoteLinear, RemoteMLP
from safetensors.torch import load_file, save_file

SMALL = {
    "vocab_size": 200,
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "initializer_range": 0.1,
    "eos_token_id": None,
}
FAMILIES = {
    "llama": ({"tie_word_embeddings": True}, ""),
    "phi3": ({"pad_token_id": 0}, ""),
    "gpt2": ({"bos_token_id": 0}, ""),
    "mixtral": ({"num_local_experts": 4}, "experts"),
    "qwen2_moe": (
        {"num_experts": 6, "moe_intermediate_size": 64, "shared_expert_intermediate_size": 128},
        "experts",
    ),
    "qwen3_moe": ({"num_experts": 8, "moe_intermediate_size": 64, "num_experts_per_tok": 3}, ""),
    "gpt_oss": ({"num_local_experts": 4, "num_experts_per_tok": 2, "head_dim": 32}, ""),
}
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def save_random_model(family, folder):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **SMALL, **FAMILIES[family][0])
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(std=0.1)
    model.save_pretrained(folder)
    return model


def copy_served_weights(local, remote, client):
    """Gives the local model the weights that Dequantize returns for what is remote in the other."""
    served = client.list_layers().layers

    def fill(module, name):
        weights = torch.from_numpy(client.dequantize(name))
        module.weight = torch.nn.Parameter(
            weights if isinstance(module, torch.nn.Linear) else weights.T
        )

    def stack(block, experts, leaves):
        names = [
            [f"{block}.{e}.{leaf}" for leaf in leaves if f"{block}.{e}.{leaf}" in served]
            for e in range(experts)
        ]
        return torch.tensor(
            np.array([np.vstack([client.dequantize(n) for n in parts]) for parts in names])
        )

    for path, stand_in in remote.named_modules():
        module = local.get_submodule(path)
        if isinstance(stand_in, RemoteLinear):
            fill(module, stand_in.name)
        elif isinstance(stand_in, RemoteMLP):
            for leaf, child in module.named_children():
                if hasattr(child, "weight"):
                    fill(child, f"{stand_in.name}.{leaf}")
        elif isinstance(stand_in, RemoteExperts):
            for stored, leaves in [
                (module.gate_up_proj, ["gate_proj", "up_proj", "w1", "w3", "gate_up_proj"]),
                (module.down_proj, ["down_proj", "w2"]),
            ]:
                weights = stack(stand_in.name, len(stored), leaves)
                stored.data = weights.mT if local.config.model_type == "gpt_oss" else weights


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_tokens_equal_the_local_models(family, device, tmp_path):
    local = save_random_model(family, tmp_path)
    only = FAMILIES[family][1]
    with Server(
        "--model", tmp_path, "--quantize", "int4-g64", "--layers", only, "--device", device
    ) as server:
        client = server.client()
        remote = qlinear.torch.from_pretrained(tmp_path, client).to(device)
        kinds = {type(module) for module in remote.modules()}
        assert (RemoteMLP if family in ("llama", "phi3", "gpt2") else RemoteExperts) in kinds
        assert (torch.nn.Linear in kinds) == bool(only)
        assert not any("experts" in name for name, _ in remote.named_parameters())

        copy_served_weights(local, remote, client)
        prompt = torch.randint(200, (2, 40), device=device)
        with torch.inference_mode():
            assert relative_error(remote(prompt).logits, local.to(device)(prompt).logits) < 1e-3
            greedy = {
                "max_new_tokens": 12,
                "do_sample": False,
                "attention_mask": torch.ones_like(prompt),
            }
            assert torch.equal(remote.generate(prompt, **greedy), local.generate(prompt, **greedy))


def test_a_quantized_layer_that_is_not_served_is_refused(tmp_path):
    save_random_model("llama", tmp_path)
    with Server("--model", tmp_path, "--layers", "mlp") as server:
        file, name = tmp_path / "model.safetensors", "model.layers.0.self_attn.q_proj"
        tensors = load_file(file)
        save_file({**tensors, f"{name}.weight_scale": torch.ones(1)}, tmp_path / "new")
        (tmp_path / "new").replace(file)
        with pytest.raises(ValueError, match=name):
            qlinear.torch.from_pretrained(tmp_path, server.client())
