"""Tiny models of transformers' families, of which only the small tensors exist."""

import re
from pathlib import Path

import torch
import transformers
from transformers.models.auto import configuration_auto, modeling_auto

MODELS = Path(transformers.__file__).parent / "models"
ACTIVATION_KEYS = r"(mlp_)?hidden_act(ivation)?|activation(_function)?|dense_act_fn"
SIZES = {
    r"(out_|text_|moe_)?hidden_size|d_model|n_embd|embed_dim": 64,
    r".*intermediate_size.*|.*ffn_(dim|hidden_size)|d_ff|n_inner": 48,
    r"(moe_)?num_(local_|routed_)?experts|n_routed_experts": 4,
    r"num_experts_per_tok(en)?|moe_topk|moe_k|(moe_)?top_k(_experts)?": 2,
    r"(.*_)?(attention|key_value|kv|num)_heads|n_heads?": 2,
    r"n_group|topk_group|num_expert_group": 1,
    r"zero_expert_num": 0,
    r"swiglu_limit": 3.0,
}
NEEDED = r"experts|moe_intermediate|key_value"  # Some families leave these unset.
# What switches a family's experts on, or keeps its other sizes in step.
SETTINGS = {
    "deepseek_ocr2_text": {"mlp_layer_types": ["dense"] + ["sparse"] * 31},
    "dots1": {"n_shared_experts": 1},
    "ernie4_5_vl_moe_text": {"head_dim": 128},
    "gemma4_text": {"enable_moe_block": True},
    "granitemoehybrid": {"mamba_n_heads": 2, "mamba_d_head": 64},
    "hunyuan_v1_dense": {"head_dim": 32},
    "hunyuan_v1_moe": {"head_dim": 32},
    "lfm2_moe": {"layer_types": ["conv"] * 32},
    "ministral": {"head_dim": 32},
    "qwen4_exp_text": {
        f"indexer_{key}": 2
        for key in ("n_heads", "kv_heads", "head_dim", "budget", "compress_ratio")
    },
    "zaya": {"num_experts_per_tok": 1},
    "step3p5": {"swiglu_limits": [0, 2.0] * 50, "swiglu_limits_shared": [3.0, 0] * 50},
}
MAPPINGS = [
    getattr(modeling_auto, f"MODEL_{kind}MAPPING_NAMES")
    for kind in ("FOR_MULTIMODAL_LM_", "FOR_CAUSAL_LM_", "FOR_SEQ_TO_SEQ_CAUSAL_LM_", "")
]


def package_of(model_type):
    return configuration_auto.model_type_to_module_name(model_type)


def packages_with_experts():
    sources = MODELS.glob("*/modeling_*.py")
    return {s.parent.name for s in sources if re.search(r"class \w+Experts\(", s.read_text())}


def outermost_type(package):
    """Of the package's model types, the one that wraps the others."""
    types = [name for names in MAPPINGS for name in names if package_of(name) == package]
    return max(types, key=lambda name: len(transformers.CONFIG_MAPPING[name].sub_configs))


def shrink(config, activation):
    for key, value in list(vars(config).items()):
        if isinstance(value, transformers.PreTrainedConfig):
            shrink(value, activation)
        elif activation and re.fullmatch(ACTIVATION_KEYS, key):
            setattr(config, key, activation)
        for pattern, size in SIZES.items():
            if re.fullmatch(pattern, key) and isinstance(value, list):
                setattr(config, key, [size + 8 * (i % 2) for i in range(len(value))])
            elif re.fullmatch(pattern, key) and (value is not None or re.search(NEEDED, key)):
                setattr(config, key, size)
    vars(config).update(SETTINGS.get(config.model_type, {}))
    if config.model_type == "dbrx":
        config.attn_config.rope_theta = 1e4
    return config


def default_config(model_type, activation=None):
    return shrink(transformers.AutoConfig.for_model(model_type), activation)


def build(config):
    """Only a few layers get values, and only in their small tensors. The rest stay on `meta`."""
    name = next(names[config.model_type] for names in MAPPINGS if config.model_type in names)
    with torch.device("meta"):
        model = getattr(transformers, name if isinstance(name, str) else name[0])(config).eval()
    torch.manual_seed(0)
    values = {
        key: torch.randn(tensor.shape) / 3
        for key, tensor in model.state_dict().items()
        if tensor.is_floating_point()
        and tensor.numel() < 60_000
        and next(iter(re.findall(r"\.(\d+)\.", key)), "0") in ("0", "1", "3", "5")
    }
    model.load_state_dict(values, strict=False, assign=True)
    return model, values


# For models that run, and not only their blocks.
RUNNING_SIZES = {
    r".*vocab_size.*|n_vocab": 160,
    r"max_position_embeddings|n_positions|n_ctx|max_seq_len|max_target_positions": 64,
    r"(?!rotary|mamba|linear|ssm).*_dim|.*lora_rank|.*_size_per_layer_input|.*embedding_size": 32,
    r".*_token_(id|index)": 1,
}
DEPTH = r"(.*_)?(num|n)_(hidden_|decoder_|encoder_)?layers?|(decoder|encoder)_layers|depth"
GEMMA = {"layer_types": ["sliding_attention", "full_attention"] * 2, "num_kv_shared_layers": 0}
HYBRID = {"layers_block_type": ["linear_attention", "hybrid"] * 2, "hybrid_layer_ids": [1, 3]}
HYBRID |= {"attention_hidden_size": 128, "attention_head_dim": 64}
RUNNING_SETTINGS = {
    "bamba": {"mamba_n_heads": 2, "attn_layer_indices": [1]},
    "codegen": {"n_head": 4, "rotary_dim": 8},
    "gemma3n_text": GEMMA,
    "gemma4_text": GEMMA,
    "gemma4_unified_text": GEMMA,
    "gptj": {"rotary_dim": 8},
    "longcat_flash": {"qk_head_dim": 64},
    "mamba2": {"num_heads": 4, "n_groups": 1},
    "mimo_v2_flash": {"num_attention_heads": 4},
    "nemotron_h": {"n_groups": 1},
    "qwen4_exp_text": {"indexer_head_dim": 32, "indexer_kv_heads": 1},
    "reformer": {"is_decoder": True, "axial_pos_embds": False},
    "xlnet": {"d_head": 32},
    "xmod": {"default_language": "en_XX"},
    "zamba": HYBRID,
    "zamba2": HYBRID | {"mamba_headdim": 16},
}


def shorten(config):
    values = vars(config)
    depths = {value for key, value in values.items() if re.fullmatch(DEPTH, key) and value}
    for key, value in list(values.items()):
        if isinstance(value, transformers.PreTrainedConfig):
            shorten(value)
        elif isinstance(value, list) and len(value) in depths:
            values[key] = value[:4]
        elif isinstance(value, int) and re.fullmatch(DEPTH, key):
            values[key] = min(value, 4)
        for pattern, size in RUNNING_SIZES.items():
            if isinstance(value, int) and re.fullmatch(pattern, key):
                values[key] = min(value, size)
    if config.model_type == "dbrx":
        config.attn_config.clip_qkv = 8.0
    if config.model_type.startswith("gemma4") and config.model_type.endswith("text"):
        config.per_layer_config = {1: {"head_dim": 64}, 3: {"head_dim": 64}}
    values.update(RUNNING_SETTINGS.get(config.model_type, {}))
    return config


def build_causal(model_type, auto=transformers.AutoModelForCausalLM):
    config = shorten(default_config(model_type))
    torch.manual_seed(0)
    model = auto.from_config(config, dtype=torch.float32).eval()
    for name, parameter in model.named_parameters():
        # Some start as zeros, and would hide a wrong result.
        if name.endswith("bias") or parameter.ndim > 1:
            parameter.data.normal_(std=0.1)
    return model


def is_routed(module):
    return re.search(r"(?<!Parallel)Experts$|JetMoeMoE", type(module).__name__) is not None
