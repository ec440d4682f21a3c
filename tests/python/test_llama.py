"""llama-server with the plugin, against llama-server alone.

The local model is an F32 copy, because llama.cpp rounds the inputs of quantized products to 8 bits.
"""

import contextlib
import re
import subprocess
import urllib.error
from pathlib import Path

import pytest
import tiny_gguf
from conftest import BIN, Server
from frontends import LLAMA_BIN, PLUGIN, ExitedError, Frontend

SMOLLM2_GGUF = BIN.parent / "models/SmolLM2-135M-Instruct-Q4_K_M.gguf"
PROMPT = [1, *range(135, 175)]
STEPS = 12
EXACT = ["-fa", "off", "-ctk", "f32", "-ctv", "f32", "-c", "256", "-np", "1", "-t", "2"]
EXACT += ["--ctx-checkpoints", "0"]  # They would split the prompt.


def llama(model, *flags, **variables):
    return Frontend([f"{LLAMA_BIN}/llama-server", "-m", model, *EXACT, *flags], **variables)


def remote_llama(model, server, *flags, pattern=".", **variables):
    override = ["-ot", f"{pattern}=QLINEAR"]
    variables |= {"GGML_BACKEND_PATH": PLUGIN, "QLINEAR_SERVER": server.address}
    return llama(model, *override, *flags, **variables)


def generate(frontend, prompt=PROMPT):
    """The greedy tokens, and their logarithmic probabilities."""
    options = {"temperature": 0, "n_probs": 1, "ignore_eos": True, "cache_prompt": False}
    reply = frontend.post("/completion", prompt=prompt, n_predict=STEPS, **options)
    steps = reply["completion_probabilities"]
    return [step["id"] for step in steps], [step["logprob"] for step in steps]


def local_result(folder, name, *flags):
    with llama(tiny_gguf.write(folder / "f32.gguf", name, quantized=False), *flags) as local:
        tokens, logs = generate(local)
    assert len(set(tokens)) > 3
    return tokens, pytest.approx(logs, abs=2e-3)


def calls_for_each_token(frontend, server, prompt=PROMPT):
    before = server.calls()
    generate(frontend, prompt)
    return {kind: count / STEPS for kind, count in (server.calls() - before).items()}


# Gemv and FeedForward calls in one block. Attention takes two: q, k and v, and then the output.
BLOCK_CALLS = {"qwen2moe": (2, 2), "deepseek": (4, 2), "scales": (None, 0), "llama4": (None, 1)}


@pytest.mark.parametrize("name", tiny_gguf.MODELS)
def test_each_graph_gives_the_local_tokens(name, tmp_path):
    model = tiny_gguf.write(tmp_path / "model.gguf", name)
    with Server("--model", model) as server, remote_llama(model, server) as frontend:
        assert generate(frontend) == local_result(tmp_path, name)
        calls = calls_for_each_token(frontend, server)
    products, blocks = BLOCK_CALLS.get(name, (2, 1))
    assert calls.get("FeedForward", 0) == blocks * tiny_gguf.depth(name)
    if products is None:  # No block fits these experts, so each has calls of its own.
        assert calls["Gemv"] > 3 * tiny_gguf.TOP_K * tiny_gguf.BLOCKS
    else:
        assert calls["Gemv"] == products * tiny_gguf.BLOCKS + 1


@pytest.fixture(scope="module")
def smollm2(tmp_path_factory):
    """A prompt, and the local result."""
    copy = tmp_path_factory.mktemp("smollm2") / "f32.gguf"
    command = [f"{LLAMA_BIN}/llama-quantize", "--allow-requantize", SMOLLM2_GGUF, copy, "F32"]
    subprocess.run(command, check=True, capture_output=True)
    prompt = "The three largest cities of Europe are"
    with llama(copy) as local:
        tokens, logs = generate(local, prompt)
    copy.unlink()
    return prompt, (tokens, pytest.approx(logs, abs=2e-3))


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("transport", ["grpc", "shared-memory"])
@pytest.mark.parametrize("name", ["smollm2", "gpt_oss"])
def test_each_transport_and_shards(name, transport, shards, smollm2, tmp_path):
    if name == "smollm2":
        model, blocks, (prompt, expected) = SMOLLM2_GGUF, 30, smollm2
    else:
        model = tiny_gguf.write(tmp_path / "model.gguf", name)
        blocks, prompt, expected = tiny_gguf.BLOCKS, PROMPT, local_result(tmp_path, name)
    with contextlib.ExitStack() as stack:
        parts = (Server("--model", model, "--shard", f"{i}/{shards}") for i in range(shards))
        servers = [stack.enter_context(part) for part in parts]
        variables = {"QLINEAR_SHARDS": " ".join(server.address for server in servers)}
        with remote_llama(model, servers[0], QLINEAR_TRANSPORT=transport, **variables) as frontend:
            assert generate(frontend, prompt) == expected
            assert calls_for_each_token(frontend, servers[0], prompt) == {
                "Gemv": 2 * blocks + 1,
                "FeedForward": blocks,
                transport.replace("-", "_"): 3 * blocks + 1,
            }


@pytest.mark.parametrize(
    ("pattern", "served", "variables"),
    [
        (".", "experts", {}),
        (".", "attn_k|ffn_up", {}),
        (".", r"attn_q|experts\.[01]\.", {}),
        (".", "", {"LLAMA_ARG_MLOCK": 1, "LLAMA_ARG_MMAP": 0}),
        ("ffn_.*", "", {}),
        ("ffn_(gate|down)_exps", "", {}),
        ("exps.weight", "", {}),
    ],
)
def test_any_pattern_is_safe(pattern, served, variables, tmp_path):
    # In F32, so that what stays local is not rounded.
    model = tiny_gguf.write(tmp_path / "model.gguf", "gpt_oss", quantized=False)
    with (
        Server("--model", model, "--layers", served) as server,
        remote_llama(model, server, pattern=pattern, **variables) as frontend,
    ):
        assert generate(frontend) == local_result(tmp_path, "gpt_oss")
        assert server.calls()
        assert len(re.findall(r"qlinear: \d+ tensors .* remote.*; local: ", frontend.log())) == 1


@pytest.mark.parametrize(
    ("name", "leaves"),
    [
        ("biases", ["attn_k", "ffn_gate", "ffn_up", "ffn_down"]),
        ("llama", ["ffn_down"]),
        ("qwen3moe", ["ffn_up_exps"]),
    ],
)
def test_an_adapter_is_applied(name, leaves, tmp_path):
    model = tiny_gguf.write(tmp_path / "model.gguf", name)
    lora = ["--lora", tiny_gguf.write_adapter(tmp_path / "lora.gguf", name, leaves)]
    with Server("--model", model) as server, remote_llama(model, server, *lora) as frontend:
        result = generate(frontend)
        assert calls_for_each_token(frontend, server)["FeedForward"] == tiny_gguf.BLOCKS - 1
    assert result == local_result(tmp_path, name, *lora)
    assert result != local_result(tmp_path, name)


def refusal(frontend):
    with pytest.raises(ExitedError) as exited, frontend:
        pass
    return str(exited.value)


def test_what_would_be_wrong_or_pointless_is_refused(tmp_path):
    model = tiny_gguf.write(tmp_path / "model.gguf", "llama")
    other = tiny_gguf.write(tmp_path / "other.gguf", "llama", seed=1)
    with Server("--model", model) as server:
        assert "is another checkpoint" in refusal(remote_llama(other, server))
        assert "nothing is remote" in refusal(remote_llama(model, server, pattern="norm"))
        assert "nothing is remote" in refusal(remote_llama(model, server, pattern="absent"))
        assert "QLINEAR_TIMEOUT" in refusal(remote_llama(model, server, QLINEAR_TIMEOUT="soon"))
    assert "cannot list" in refusal(remote_llama(model, server, QLINEAR_TIMEOUT=0.2))


def test_another_ggml_is_refused(tmp_path):
    source, library = tmp_path / "version.c", tmp_path / "version.so"
    source.write_text('const char* ggml_version(void) { return "0.1.2"; }')
    subprocess.run(["x86_64-conda-linux-gnu-gcc", "-shared", "-o", library, source], check=True)
    model = tiny_gguf.write(tmp_path / "model.gguf", "llama")
    frontend = llama(model, "-ot", ".=QLINEAR", GGML_BACKEND_PATH=PLUGIN, LD_PRELOAD=library)
    assert "not 0.1.2" in refusal(frontend)


def test_it_outlives_the_server_and_keeps_to_its_weights(tmp_path):
    model = tiny_gguf.write(tmp_path / "model.gguf", "llama")
    other = tiny_gguf.write(tmp_path / "other.gguf", "llama", seed=1)
    (tmp_path / "token").write_text("a-secret-of-some-length\n")

    def serve(file):
        token = ["--token-file", tmp_path / "token"]
        return Server("--model", f"m={file}", *token, listen=f"unix:{tmp_path}/socket")

    variables = {"QLINEAR_TOKEN_FILE": tmp_path / "token", "QLINEAR_TIMEOUT": 2}
    with contextlib.ExitStack() as stack:
        with serve(model) as server:
            frontend = stack.enter_context(remote_llama(model, server, **variables))
            expected = generate(frontend)
        with pytest.raises(urllib.error.HTTPError, match="500"):
            generate(frontend)
        with serve(other), pytest.raises(urllib.error.HTTPError):
            generate(frontend)
        with serve(model):
            assert generate(frontend) == expected


def test_no_remote_weight_is_resident():
    def resident_mib(frontend):
        status = Path(f"/proc/{frontend.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024

    with Server("--model", SMOLLM2_GGUF) as server:
        with remote_llama(SMOLLM2_GGUF, server, pattern="blk.0.ffn") as frontend:
            nearly_local = resident_mib(frontend)
        for pattern in (".", "ffn|attn_[qkvo]"):
            with remote_llama(SMOLLM2_GGUF, server, pattern=pattern) as frontend:
                assert resident_mib(frontend) < nearly_local - 60  # The blocks take 70.


def test_a_slim_file_runs_only_with_all_that_it_lacks(tmp_path):
    model, slim = tiny_gguf.write(tmp_path / "model.gguf", "qwen2moe"), tmp_path / "slim.gguf"
    other = tiny_gguf.write(tmp_path / "other.gguf", "qwen2moe", seed=1)

    def make_slim(source, to):
        command = [BIN / "qlinear", "--server", server.address, "slim", source, to]
        return subprocess.run(command, capture_output=True, text=True).stderr

    with Server("--model", model) as server:
        assert "not the server's file" in make_slim(other, slim)
        assert "would replace" in make_slim(model, model)
        assert make_slim(model, slim) == ""
        assert slim.read_bytes().count(0) > 0.9 * model.stat().st_size
        with remote_llama(slim, server) as frontend:
            assert generate(frontend) == local_result(tmp_path, "qwen2moe")
        assert "slim file lacks" in refusal(remote_llama(slim, server, pattern="exps"))
    with Server("--model", model, "--layers", "experts") as server:
        assert "neither this slim file" in refusal(remote_llama(slim, server))
    with Server("--model", other) as server:
        assert "is another checkpoint" in refusal(remote_llama(slim, server))
