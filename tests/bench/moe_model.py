"""A GGUF file with the shapes and types of Qwen3-30B-A3B in Q4_K_M, and random weights."""

import functools
import math

import gguf
import numpy as np

Q4_K, Q6_K = gguf.GGMLQuantizationType.Q4_K, gguf.GGMLQuantizationType.Q6_K
HIDDEN, WIDTH, EXPERTS, HEAD, TOKENS = 2048, 768, 128, 128, 151936
SIZES = {
    "attention.head_count": 32,
    "attention.head_count_kv": 4,
    "attention.key_length": HEAD,
    "attention.value_length": HEAD,
    "context_length": 40960,
    "embedding_length": HIDDEN,
    "expert_count": EXPERTS,
    "expert_feed_forward_length": WIDTH,
    "expert_used_count": 8,
    "feed_forward_length": 6144,
    "vocab_size": TOKENS,
}
RANDOM = np.random.default_rng(0)


@functools.cache
def random_blocks(kind, *shape):
    """Their values are small and centred on zero, so that activations keep their size."""
    values, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = RANDOM.integers(256, size=(math.prod(shape) // values, size), dtype=np.uint8)
    if kind == Q6_K:
        blocks[:, -2:] = np.float16([1.5e-5]).view(np.uint8)
    else:
        # Each group's scale and minimum are 32, so a weight is 0.0032 · (code − 7.5).
        blocks[:, :4] = np.float16([1e-4, 7.5e-4]).view(np.uint8)
        blocks[:, 4:16] = [0b10100000] * 8 + [0] * 4
    return blocks.reshape(*shape[:-1], -1)


def write(path, blocks):
    writer = gguf.GGUFWriter(path, "qwen3moe")
    for key, value in (SIZES | {"block_count": blocks}).items():
        writer.add_uint32(f"qwen3moe.{key}", value)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_tokenizer_model("none")

    matrices = {"token_embd": (Q4_K, TOKENS, HIDDEN), "output": (Q6_K, TOKENS, HIDDEN)}
    floats = {"output_norm": np.ones(HIDDEN)}
    for block in range(blocks):
        finer = (Q4_K, Q6_K)[block % 2]
        matrices |= {
            f"blk.{block}.attn_q": (Q4_K, 32 * HEAD, HIDDEN),
            f"blk.{block}.attn_k": (Q4_K, 4 * HEAD, HIDDEN),
            f"blk.{block}.attn_v": (finer, 4 * HEAD, HIDDEN),
            f"blk.{block}.attn_output": (Q4_K, HIDDEN, 32 * HEAD),
            f"blk.{block}.ffn_gate_exps": (Q4_K, EXPERTS, WIDTH, HIDDEN),
            f"blk.{block}.ffn_up_exps": (Q4_K, EXPERTS, WIDTH, HIDDEN),
            f"blk.{block}.ffn_down_exps": (finer, EXPERTS, HIDDEN, WIDTH),
        }
        floats |= {f"blk.{block}.{part}_norm": np.ones(HIDDEN) for part in ("attn", "ffn")}
        floats |= {f"blk.{block}.attn_{part}_norm": np.ones(HEAD) for part in "qk"}
        floats[f"blk.{block}.ffn_gate_inp"] = RANDOM.normal(0, 0.02, (EXPERTS, HIDDEN))
    for name, values in floats.items():
        writer.add_tensor(f"{name}.weight", np.float32(values))
    for name, (kind, *shape) in matrices.items():
        writer.add_tensor(f"{name}.weight", random_blocks(kind, *shape), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
