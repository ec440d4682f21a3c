"""Small random models of real families, against the same model run locally."""

import copy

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


def save_random_model(family, folder, seed=0):
    torch.manual_seed(seed)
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
        kind = RemoteMLP if family in ("llama", "phi3", "gpt2") else RemoteExperts
        assert any(isinstance(module, kind) for module in remote.modules())
        assert any(type(module) is torch.nn.Linear for module in remote.modules()) == bool(only)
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


PROMPT = torch.arange(2, 14)[None]


@torch.no_grad()
def error_between(remote, local):
    return relative_error(remote(PROMPT).logits, local(PROMPT).logits)


@pytest.fixture
def served(tmp_path):
    """Makes a family's local model and its remote one, and also returns the server."""
    with Server("--model-root", tmp_path) as server, server.client() as client:

        def make(family, **options):
            local = save_random_model(family, tmp_path / family)
            client.load_model(family, name="tiny")
            return (
                local,
                qlinear.torch.from_pretrained(tmp_path / family, client, **options),
                server,
            )

        yield make


@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_shared_inputs_and_blocks_take_one_call(family, served, capfd):
    local, remote, server = served(family)
    assert capfd.readouterr().err.count("qlinear: remote, in 'tiny': 2 ") == 1
    error_between(remote, local)
    before = server.calls()
    with torch.no_grad():
        assert relative_error(remote(PROMPT + 1).logits, local(PROMPT + 1).logits) < 1e-5
    calls = server.calls() - before
    assert (calls["Gemv"], calls["FeedForward"]) == (2 * 2 + 1, 2)


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.int8])
def test_quantized_experts_that_are_not_served_are_refused(dtype, tmp_path):
    save_random_model("qwen3_moe", tmp_path)
    with Server("--model", tmp_path, "--layers", "attn") as server:
        tensors = load_file(tmp_path / "model.safetensors")
        for name in [name for name in tensors if ".experts." in name]:
            tensors[f"{name}_scale"] = torch.ones(1)
            tensors[name] = (tensors[name] * 100).to(dtype)
        folder = tmp_path / "quantized"
        transformers.AutoConfig.from_pretrained(tmp_path).save_pretrained(folder)
        save_file(tensors, folder / "model.safetensors")
        with pytest.raises(ValueError, match="another checkpoint"):
            qlinear.torch.from_pretrained(folder, server.client())
    with (
        Server("--model", folder, "--layers", "attn") as server,
        pytest.raises(ValueError, match=r"experts.* neither dense"),
    ):
        qlinear.torch.from_pretrained(folder, server.client())


@pytest.mark.parametrize("family", ["gpt2", "mixtral"])
def test_it_keeps_to_this_very_checkpoint(family, served, tmp_path):
    local, remote, server = served(family)
    other = save_random_model(family, tmp_path / "other", seed=1)
    client = server.client(timeout=1)
    with pytest.raises(ValueError, match="another checkpoint"):
        qlinear.torch.from_pretrained(tmp_path / "other", client)
    with pytest.raises(ValueError, match="another checkpoint"):
        qlinear.torch.offload(other, client)
    client.load_model("other", name="tiny")
    with pytest.raises(qlinear.errors.FailedPrecondition):
        remote(PROMPT)
    client.load_model(family, name="tiny", layers="experts|mlp")
    with pytest.raises(ValueError, match="another checkpoint"):
        qlinear.torch.offload(other, client)
    assert error_between(qlinear.torch.offload(copy.deepcopy(local), client), local) < 1e-5


def test_the_formula_is_the_modules_own(served):
    local, remote, _ = served("llama", hidden_act="gelu")
    assert error_between(remote, local) > 1e-3
    for layer in local.model.layers:
        layer.mlp.act_fn = torch.nn.GELU()
    assert isinstance(remote.model.layers[0].mlp, RemoteMLP)
    assert error_between(remote, local) < 1e-5

    _, remote, _ = served("llama", hidden_act="tanh")  # No block has it.
    for layer in local.model.layers:
        layer.mlp.act_fn = torch.nn.Tanh()
    assert error_between(remote, local) < 1e-5


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen2_moe"])
@pytest.mark.parametrize("loader", ["peft", "transformers"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_is_applied_or_refused(family, loader, served, tmp_path):
    peft = pytest.importorskip("peft")
    local, remote, _ = served(family)
    settings = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    adapted = peft.get_peft_model(copy.deepcopy(local), settings).eval()
    adapted.save_pretrained(tmp_path / "adapter")
    assert error_between(local, adapted) > 0.1

    def adapt():
        if loader == "peft":
            return peft.PeftModel.from_pretrained(remote, tmp_path / "adapter")
        remote.load_adapter(str(tmp_path / "adapter"))
        return remote

    if any("experts" in name and "lora" in name for name, _ in adapted.named_parameters()):
        with pytest.raises((ValueError, RuntimeError), match="qlinear"):
            error_between(adapt(), adapted)
    else:
        assert error_between(adapt(), adapted) < 1e-5


def test_what_needs_the_weights_is_refused(served, tmp_path):
    _, remote, _ = served("llama")
    with pytest.raises(RuntimeError, match="no gradients"):
        remote(PROMPT, labels=PROMPT).loss.backward()
    with pytest.raises(RuntimeError, match="cannot be saved"):
        remote.save_pretrained(tmp_path / "saved")
    projection = remote.model.layers[0].self_attn.q_proj
    with pytest.raises(RuntimeError, match="qlinear server"):
        torch.ones(128) @ projection.weight
    with pytest.raises(AttributeError, match="qlinear server"):
        projection.weight.div_(2)
    with pytest.raises(ValueError, match="qlinear server"):
        projection.load_state_dict({"weight": torch.ones(128, 128)}, strict=False)
    assert remote.to(torch.bfloat16).lm_head.weight.dtype == torch.bfloat16


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("family", ["llama", "mixtral"])
def test_it_compiles_into_one_graph(family, device, served):
    local, remote, _ = served(family)
    compiled = torch.compile(remote.to(device), fullgraph=True, backend="aot_eager")
    logits = compiled(PROMPT.to(device)).logits
    assert relative_error(logits.detach().cpu(), local(PROMPT).logits.detach()) < 1e-4
    with pytest.raises(RuntimeError, match="no gradients"):
        logits.sum().backward()


def test_transformers_options_reach_the_config_too(served, tmp_path):
    local, _, server = served("llama")
    client = server.client()
    cached = tmp_path / "cache/models--someone--tiny"
    revision = "a" * 40
    local.save_pretrained(cached / "snapshots" / revision / "inner")
    options = {"cache_dir": tmp_path / "cache", "revision": revision, "subfolder": "inner"}
    remote = qlinear.torch.from_pretrained(
        "someone/tiny", client, local_files_only=True, token="unused", **options
    )
    assert error_between(remote, local) < 1e-5
    (tmp_path / "llama/config.json").unlink()
    remote = qlinear.torch.from_pretrained(
        tmp_path / "llama", client, config=local.config, dtype=torch.bfloat16
    )
    assert remote(PROMPT).logits.dtype == torch.bfloat16


def test_offload_takes_models_that_are_no_causal_ones(loader):
    root, client = loader
    sizes = {"d_model": 64, "d_ff": 96, "d_kv": 16, "num_layers": 2, "vocab_size": 200}
    local = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes)).eval()
    local.save_pretrained(root / "t5")
    client.load_model("t5", name="tiny")
    remote = qlinear.torch.offload(copy.deepcopy(local), client)
    assert not any(type(module) is torch.nn.Linear for module in remote.decoder.modules())
    logits = (model(PROMPT, decoder_input_ids=PROMPT).logits.detach() for model in (remote, local))
    assert relative_error(*logits) < 1e-5
    with pytest.raises(ValueError, match="nothing is remote"):
        qlinear.torch.offload(torch.nn.Sequential(torch.nn.Linear(64, 64)), client)


@torch.no_grad()
def test_a_result_that_was_fetched_early_is_only_for_its_own_input(served):
    local, remote, server = served("llama")
    ours, theirs = (model.model.layers[0].self_attn for model in (remote, local))
    inputs = torch.randn(3, 2, 128, generator=torch.Generator().manual_seed(0))
    random = np.random.default_rng(0)
    for _ in range(300):
        leaf, x = random.choice(["q_proj", "k_proj", "v_proj"]), inputs[random.integers(3)]
        x = [x, x[:1], x.bfloat16()][random.choice(3, p=[0.8, 0.1, 0.1])]
        assert relative_error(getattr(ours, leaf)(x), getattr(theirs, leaf)(x.float())) < 1e-2
    assert server.calls()["Gemv"] < 300
