#include "server/model/model_types.h"

#include <string>

#include "base/names.h"

namespace qlinear {
namespace {

// Each type was checked against its modeling file in transformers 5.21. GGUF spells a few of the
// names differently, and has no config, so the defaults apply.
std::string ActivationName(const std::string& type, const Config& config) {
  const auto named = [&](const char* key, const char* usual) {
    return config[key].ValueOr<std::string>(usual);
  };
  if (IsOneOf(type, {"llama",    "mistral",   "mixtral",     "qwen2",       "qwen2_moe", "qwen2moe",
                     "qwen3",    "qwen3_moe", "qwen3moe",    "qwen3_next",  "phi3",      "glm4",
                     "glm4_moe", "deepseek2", "deepseek_v2", "deepseek_v3", "olmo",      "olmo2",
                     "olmoe",    "granite",   "cohere",      "smollm3",     "stablelm"})) {
    return named("hidden_act", "silu");
  }
  if (type == "gemma") {
    // Its releases say "gelu" and mean the approximation.
    const std::string name = named("hidden_act", "gelu");
    return name == "gelu" ? "gelu_new" : name;
  }
  if (IsOneOf(type, {"gemma2", "gemma3", "gemma3_text"}))
    return named("hidden_activation", "gelu_new");
  if (IsOneOf(type, {"phi", "phi2", "starcoder2"})) return named("hidden_act", "gelu_new");
  if (IsOneOf(type, {"gpt2", "gptj", "gpt_bigcode"}))
    return named("activation_function", "gelu_new");
  if (type == "gpt_neox") return named("hidden_act", "gelu");
  if (type == "falcon") return named("activation", "gelu");
  return type == "bloom" ? "gelu_new" : "";
}

}  // namespace

std::optional<GateFormula> FindFormula(const Checkpoint& checkpoint) {
  const Config& config = checkpoint.config();
  if (IsOneOf(checkpoint.model_type(), {"gpt_oss", "gpt-oss"})) {
    const Config limit = config["swiglu_limit"];
    if (limit.ValueOr(7.0) <= 0) limit.Refuse("expected a positive number");
    return GateFormula{.clamp = static_cast<float>(limit.ValueOr(7.0)),
                       .alpha = static_cast<float>(config["swiglu_alpha"].ValueOr(1.702))};
  }
  const std::string name = ActivationName(checkpoint.model_type(), config);
  if (IsOneOf(name, {"silu", "swish"})) return GateFormula{Activation::kSilu};
  if (IsOneOf(name, {"gelu_new", "gelu_fast", "gelu_pytorch_tanh"})) {
    return GateFormula{Activation::kGeluTanh};
  }
  if (name == "gelu") return GateFormula{Activation::kGelu};
  if (name == "relu") return GateFormula{Activation::kRelu};
  return std::nullopt;
}

}  // namespace qlinear
