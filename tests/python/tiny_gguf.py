"""Small random models for llama.cpp: in Q8_0, and with the same values in F32."""

import gguf
import numpy as np

HIDDEN, WIDTH, HEAD, HEADS, EXPERTS, TOP_K, BLOCKS = 128, 96, 32, 4, 6, 2, 2
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(128))]
TOKENS += ["▁", *(f"▁t{number}" for number in range(60))]
Q8_0 = gguf.GGMLQuantizationType.Q8_0

NORMS = {"attn_norm": [HIDDEN], "ffn_norm": [HIDDEN]}
ATTENTION = {f"attn_{part}": [HIDDEN, HIDDEN] for part in ("q", "k", "v", "output")}
HEAD_NORMS = {"attn_q_norm": [HEAD], "attn_k_norm": [HEAD]}
ROUTER = {"ffn_gate_inp": [EXPERTS, HIDDEN]}


def mlp(suffix="", *stack):
    first = {f"ffn_{part}{suffix}": [*stack, WIDTH, HIDDEN] for part in ("gate", "up")}
    return first | {f"ffn_down{suffix}": [*stack, HIDDEN, WIDTH]}


def beside(suffix, tensors, sides=-1):
    return {f"{name}.{suffix}": shape[:sides] for name, shape in tensors.items()}


STACKS = mlp("_exps", EXPERTS)
MOE = NORMS | ATTENTION | ROUTER | STACKS
UNGATED = {"ffn_up": [WIDTH, HIDDEN], "ffn_down": [HIDDEN, WIDTH]}
LATENT = {
    "attn_q_a": [64, HIDDEN],
    "attn_q_a_norm": [64],
    "attn_q_b": [HEADS * HEAD, 64],
    "attn_kv_a_mqa": [64 + HEAD // 2, HIDDEN],
    "attn_kv_a_norm": [64],
    "attn_kv_b": [HEADS * (HEAD // 2 + HEAD), 64],
    "attn_output": [HIDDEN, HIDDEN],
}
# By name: the architecture, each block's tensors, and further keys.
MODELS = {
    "llama": ("llama", NORMS | ATTENTION | mlp(), {}),
    "biases": ("llama", NORMS | ATTENTION | mlp() | beside("bias", ATTENTION | mlp()), {}),
    "relu2": ("arcee", NORMS | ATTENTION | UNGATED, {}),
    "fused": ("phi3", NORMS | ATTENTION | UNGATED | {"ffn_up": [2 * WIDTH, HIDDEN]}, {}),
    "qwen2moe": ("qwen2moe", MOE | mlp("_shexp") | {"ffn_gate_inp_shexp": [HIDDEN]}, {}),
    "qwen3moe": ("qwen3moe", MOE | HEAD_NORMS, {}),
    "top_1": ("qwen3moe", MOE | HEAD_NORMS, {"expert_used_count": 1}),
    "scales": (
        "qwen3moe",
        MOE | HEAD_NORMS | beside("scale", STACKS, 1) | {"attn_v.scale": [1]},
        {},
    ),
    "deepseek": (
        "deepseek2",
        NORMS
        | LATENT
        | ROUTER
        | mlp("_shexp")
        | {
            "ffn_gate_up_exps": [EXPERTS, 2 * WIDTH, HIDDEN],
            "ffn_down_exps": STACKS["ffn_down_exps"],
        },
        {
            "attention.q_lora_rank": 64,
            "attention.kv_lora_rank": 64,
            "rope.dimension_count": HEAD // 2,
            "expert_shared_count": 1,
        },
    ),
    "gpt_oss": (
        "gpt-oss",
        {"attn_norm": [HIDDEN], "post_attention_norm": [HIDDEN], "attn_sinks": [HEADS]}
        | ATTENTION
        | ROUTER
        | STACKS
        | beside("bias", ATTENTION | ROUTER | STACKS),
        {"attention.sliding_window": 16},
    ),
    "llama4": ("llama4", MOE | mlp("_shexp"), {"interleave_moe_layer_step": 1}),
}


def depth(name):
    return 4 if name == "llama4" else BLOCKS  # It needs a block without positions, each fourth.


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return writer.path


def write(path, name, *, quantized=True, seed=0):
    architecture, block, keys = MODELS[name]
    writer = gguf.GGUFWriter(path, architecture)
    sizes = {
        "block_count": depth(name),
        "context_length": 256,
        "embedding_length": HIDDEN,
        "feed_forward_length": WIDTH,
        "attention.head_count": HEADS,
        "attention.head_count_kv": HEADS,
    }
    if "ffn_gate_inp" in block:
        sizes |= {"expert_count": EXPERTS, "expert_used_count": TOP_K}
        sizes |= {"expert_feed_forward_length": WIDTH}
    for key, value in (sizes | keys).items():
        writer.add_uint32(f"{architecture}.{key}", value)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL] * 3 + [kinds.BYTE] * 128 + [kinds.NORMAL] * 61)

    table = [len(TOKENS), HIDDEN]
    shapes = {"token_embd": table, "output": table, "output_norm": [HIDDEN]}
    shapes |= {
        f"blk.{i}.{leaf}": shape for i in range(depth(name)) for leaf, shape in block.items()
    }
    random = np.random.default_rng(seed)
    for tensor, shape in shapes.items():
        is_weight = not tensor.endswith((".bias", ".scale"))
        full_name = f"{tensor}.weight" if is_weight else tensor
        values = random.standard_normal(shape, np.float32)
        if tensor.endswith(("norm", ".scale")):
            writer.add_tensor(full_name, 1 + values / 4)
        elif not is_weight or len(shape) == 1 or "gate_inp" in tensor:
            writer.add_tensor(full_name, values / 4)
        else:
            # Large enough to reach gpt-oss's limit.
            codes = gguf.quantize(values / (3 if "ffn" in tensor else 12), Q8_0)
            if quantized:
                writer.add_tensor(full_name, codes, raw_dtype=Q8_0)
            else:
                writer.add_tensor(full_name, gguf.dequantize(codes, Q8_0))
    return finish(writer)


def write_adapter(path, name, leaves):
    architecture, block, _ = MODELS[name]
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 1)
    random = np.random.default_rng(1)
    for leaf in leaves:
        *stack, rows, columns = block[leaf]
        for half, shape in (("a", [4, columns]), ("b", [rows, 4])):
            values = random.standard_normal([*stack, *shape], np.float32) / 3
            writer.add_tensor(f"blk.0.{leaf}.weight.lora_{half}", values)
    return finish(writer)
