"""`vllm serve --load-format qlinear`, on the CPU, against transformers."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))

from conftest import Server
from frontends import ExitedError, Frontend, smollm2_folder
from test_torch import save_random_model

STEPS = 8
PROMPT = list(range(20, 32))
ON_CPU = {
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
    "TRITON_INTERPRET": 1,
    "VLLM_CPU_KVCACHE_SPACE": 1,
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_NO_USAGE_STATS": 1,
    "VLLM_TARGET_DEVICE": "cpu",
}


def vllm(folder, server, *flags):
    command = [os.environ["QLINEAR_VLLM"], "serve", folder, "--load-format", "qlinear"]
    command += ["--dtype", "float32", "--max-model-len", "64", "--max-num-batched-tokens", "64"]
    command += ["--max-num-seqs", "2", "--enforce-eager", "--skip-tokenizer-init"]
    command += ["--compilation-config", '{"custom_ops": ["none"]}', *flags]
    return Frontend(command, QLINEAR_SERVER=server.address, **ON_CPU)


def check(folder, local, calls_for_each_token):
    expected = local.generate(torch.tensor([PROMPT]), max_new_tokens=STEPS, do_sample=False)
    request = {"prompt": PROMPT, "max_tokens": STEPS, "temperature": 0, "return_token_ids": True}
    with Server("--model", folder) as server, vllm(folder, server) as frontend:
        before = server.calls()
        reply = frontend.post("/v1/completions", **request)
        assert reply["choices"][0]["token_ids"] == expected[0, -STEPS:].tolist()
        calls = server.calls() - before
        assert {kind: calls[kind] / STEPS for kind in calls_for_each_token} == calls_for_each_token
        assert "qlinear: remote" in frontend.log()


def test_smollm2():
    folder = smollm2_folder()
    local = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    check(folder, local, {"FeedForward": 30, "Gemv": 0})


# vLLM has a model of its own for the first, and takes the second from transformers.
@pytest.mark.parametrize(("family", "blocks"), [("qwen3_moe", 2), ("qwen2_moe", 4)])
def test_experts_in_fp8(family, blocks, tmp_path):
    save_random_model(family, tmp_path)
    file = tmp_path / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    quantized = dict(tensors)
    for name in [name for name in tensors if ".experts." in name]:
        scale = tensors[name].abs().max() / 448
        codes = (tensors[name] / scale).to(torch.float8_e4m3fn)
        quantized |= {name: codes, f"{name}_scale": scale}
        tensors[name] = codes.float() * scale
    config = json.loads((tmp_path / "config.json").read_text())
    save_file(tensors, file)
    local = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)

    weights = {"num_bits": 8, "type": "float", "strategy": "tensor", "symmetric": True}
    scheme = {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "config_groups": {"experts": {"targets": ["Linear"], "weights": weights}},
        "ignore": [r"re:(?!.*\.experts\.).*"],
    }
    folder = tmp_path / "fp8"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": scheme}))
    save_file(quantized, folder / "model.safetensors")
    check(folder, local, {"FeedForward": blocks})


@pytest.mark.parametrize(
    ("seed", "flags", "cause"),
    [(1, [], "another checkpoint"), (0, ["--enable-lora"], "not support LoRA")],
)
def test_refusals(seed, flags, cause, tmp_path):
    save_random_model("llama", tmp_path / "served")
    save_random_model("llama", tmp_path / "own", seed)
    with (
        Server("--model", tmp_path / "served") as server,
        pytest.raises(ExitedError, match=cause),
        vllm(tmp_path / "own", server, *flags),
    ):
        pass
