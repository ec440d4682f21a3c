#include "server/checkpoint/families.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/names.h"

namespace qlinear {
namespace {

using enum ClampKind;
using enum Modality;

// tests/python/test_families.py compares each type that transformers has with its own modules.
// Those that only GGUF has follow llama.cpp's graphs.
constexpr auto kFamilies = std::to_array<Family>({
    // Mixtures of experts.
    {.types = "afmoe axk1 axk2 bailing_hybrid beam cohere2_moe deepseek_ocr2_text "
              "deepseek_v2 deepseek_v3 deepseek_v32 dots1 ernie4_5_moe exaone_moe flex_olmo "
              "flint glm4_moe glm4_moe_lite glm4v_moe glm4v_moe_text glm_moe_dsa granitemoe "
              "granitemoe_swa granitemoehybrid granitemoeshared hunyuan_v1_moe hy_v3 jamba "
              "kimi_k2 kimi_linear kolibri1 laguna llama4 llama4_text longcat_flash mellum "
              "mimo_v2_flash minimax minimax_m2 mistral4 mixtral olmoe phimoe qwen2_moe "
              "qwen3_5_moe_text qwen3_moe qwen3_next qwen3_omni_moe_talker_text "
              "qwen3_omni_moe_text qwen3_vl_moe_text qwen4_exp_text solar_open "
              "unlimited_ocr_text zaya"},
    {.types = "aria_text", .experts_ignore_activation_keys = true},
    {.types = "lfm2 lfm2_moe", .activation_keys = ""},
    {.types = "jetmoe", .activation_keys = "activation_function"},
    {.types = "dbrx", .activation_keys = "ffn_config.ffn_act_fn.name"},
    {.types = "nemotron_h nemotron_h_moe",
     .activation = "relu2",
     .activation_keys = "mlp_hidden_act"},
    {.types = "nllb-moe", .activation = "relu", .activation_keys = "activation_function"},
    {.types = "switch_transformers", .activation = "relu", .activation_keys = "dense_act_fn"},
    {.types = "ernie4_5_moe_vl ernie4_5_vl_moe_text", .routers_are_in_out = true},
    {.types = "inkling_text", .interleaved = "w13", .router_bias_only_steers = true},
    {.types = "muse_spark_text muse-spark", .normalizes_expert_outputs = true},
    {.types = "gpt_oss gpt-oss", .clamp = kSwiglu, .limit = 7, .interleaved = "gate_up_proj"},
    {.types = "minimax_m3_vl_text openai_privacy_filter minimax-m3", .clamp = kSwiglu, .limit = 7},
    {.types = "deepseek_v4",
     .clamp = kBeforeActivation,
     .limit = 10,
     .router_bias_only_steers = true},
    {.types = "glm5_next_text",
     .experts_ignore_activation_keys = true,
     .clamp = kBeforeActivation,
     .limit = 10},
    {.types = "hy_v4",
     .experts_ignore_activation_keys = true,
     .clamp = kBeforeActivation,
     .limit = 10,
     .expert_limit_keys = "swiglu_limit swiglu_clamp_exp",
     .mlp_limit_keys = ""},
    {.types = "deepseek4 glm5-next",
     .clamp = kBeforeActivation,
     .expert_limit_keys = "swiglu_clamp_exp",
     .mlp_limit_keys = "swiglu_clamp_shexp swiglu_clamp_exp"},
    {.types = "step3p5 step35 bailingmoe3",
     .clamp = kAfterActivation,
     .expert_limit_keys = "swiglu_limits swiglu_clamp_exp",
     .mlp_limit_keys = "swiglu_limits_shared swiglu_clamp_shexp"},
    {.types = "diffusion_gemma_text gemma2 gemma3 gemma3_text gemma4 gemma4_text",
     .activation = "gelu_new",
     .activation_keys = "hidden_activation"},

    // Dense models.
    {.types = "cohere cohere2 ernie4_5 exaone4 glm glm4 glm4v glm4v_text granite helium "
              "hunyuan_v1_dense llama ministral ministral3 mistral mllama_text_model olmo "
              "olmo2 olmo3 phi3 qwen2 qwen2_5_vl qwen2_5_vl_text qwen2_vl qwen2_vl_text qwen3 "
              "qwen3_5_text qwen3_vl_text seed_oss smollm3 stablelm"},
    {.types = "arcee nemotron", .activation = "relu2"},
    {.types = "gemma", .activation = "gelu_new", .gelu_means_tanh = true},
    {.types = "phi siglip2_text_model siglip_text_model starcoder2", .activation = "gelu_new"},
    {.types = "clip_text_model", .activation = "quick_gelu"},
    {.types = "gpt_neox", .activation = "gelu"},
    {.types = "falcon", .activation = "gelu", .activation_keys = "activation"},
    {.types = "bloom", .activation = "gelu_new", .activation_keys = ""},
    {.types = "gpt_bigcode gptj",
     .activation = "gelu_new",
     .activation_keys = "activation_function"},
    {.types = "gpt2",
     .activation = "gelu_new",
     .activation_keys = "activation_function",
     .has_conv1d = true},
    {.types = "clvp decision_transformer imagegpt openai-gpt",
     .activation = "",
     .activation_keys = "",
     .has_conv1d = true},

    // Names that only GGUF has.
    {.types = "arctic bailingmoe bailingmoe2 baichuan chatglm cohere2moe command-r deci "
              "deepseek deepseek2 deepseek2-ocr deepseek32 ernie4_5-moe exaone-moe glm-dsa "
              "glm4moe granite_swa granitehybrid grovemoe hunyuan-dense hunyuan-moe internlm2 "
              "kimi-linear lfm2moe llada-moe mimo2 minicpm minimax-01 minimax-m2 mistral3 "
              "qwen2moe qwen2vl qwen35 qwen35moe qwen3moe qwen3next qwen3vl qwen3vlmoe "
              "qwen4exp rnd1 zaya1"},
    {.types = "gptneox grok nomic-bert-moe phi2 starcoder", .activation = "gelu_new"},
    {.types = "smallthinker", .activation = "relu"},

    // Vision towers.
    {.types = "glm4v glm4v_moe glm4v_moe_vision glm4v_vision qwen2_5_vl qwen2_5_vl_vision",
     .modality = kVision},
    {.types = "clip_vision_model ernie4_5_vl_moe_vision qwen2_vl qwen2_vl_vision "
              "step3p5_vision",
     .modality = kVision,
     .activation = "quick_gelu"},
    {.types = "internvl_vision minimax_m3_vl_vision mllama_vision_model muse_spark_vision "
              "pixtral",
     .modality = kVision,
     .activation = "gelu"},
    {.types = "llama4_vision_model",
     .modality = kVision,
     .activation = "gelu",
     .activation_keys = ""},
    {.types = "idefics3 idefics3_vision kimi_k25_vision qwen3_5 qwen3_5_moe "
              "qwen3_5_moe_vision qwen3_5_vision qwen3_omni_moe_vision_encoder qwen3_vl "
              "qwen3_vl_moe qwen3_vl_moe_vision qwen3_vl_vision qwen4_exp_vision "
              "siglip2_vision_model siglip_vision_model smolvlm_vision",
     .modality = kVision,
     .activation = "gelu_new"},
    {.types = "glm5_next_vision", .modality = kVision, .clamp = kBeforeActivation, .limit = 10},
});

}  // namespace

const Family* FindFamily(std::string_view type, Modality modality) {
  const auto* found = std::ranges::find_if(kFamilies, [&](const Family& family) {
    return family.modality == modality && !Contains(type, " ") &&
           Contains(fmt::format(" {} ", family.types), fmt::format(" {} ", type));
  });
  return found == kFamilies.end() ? nullptr : found;
}

}  // namespace qlinear
