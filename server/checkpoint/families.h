// What is known of each family of models that its files do not say.
#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/format/activation.h"

namespace qlinear {

// A multimodal model may use one type's name for both.
enum class Modality : uint8_t { kText, kVision };

// A list of config keys has spaces between them, and the first that is present counts.
struct Family {
  std::string_view types;  // Hugging Face's model types and GGUF's architectures, with spaces.
  Modality modality = Modality::kText;

  std::string_view activation = "silu";  // Unless the config names one.
  std::string_view activation_keys = "hidden_act";
  bool experts_ignore_activation_keys = false;
  bool gelu_means_tanh = false;

  ClampKind clamp = ClampKind::kNone;
  float limit = 0;  // Unless the config has one, or one for each layer.
  std::string_view expert_limit_keys = "swiglu_limit";
  std::string_view mlp_limit_keys = "swiglu_limit";  // Empty where only experts are clamped.

  // The fused projections whose names end so alternate gate and up. All others have two halves.
  std::string_view interleaved;
  bool normalizes_expert_outputs = false;  // So its experts make no block.

  bool has_conv1d = false;  // GPT-2's layers, which are stored as [in, out].
  bool routers_are_in_out = false;
  bool router_bias_only_steers = false;  // It is no part of the router's product.
};

// Null if there is none.
const Family* FindFamily(std::string_view type, Modality modality);

}  // namespace qlinear
