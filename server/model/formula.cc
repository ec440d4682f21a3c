#include "server/model/formula.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cfloat>
#include <string>
#include <vector>

#include "base/names.h"

namespace qlinear {
namespace {

// The first that is present of a family's keys, which may have dots.
Config FirstOf(const Config& config, std::string_view keys) {
  for (const std::string_view key : absl::StrSplit(keys, ' ', absl::SkipEmpty())) {
    Config value = config;
    for (const std::string_view part : absl::StrSplit(key, '.')) value = value[part];
    if (value) return value;
  }
  return {};
}

// By the names that transformers gives them.
std::optional<Activation> ActivationOf(const Tower& tower, bool routed) {
  const Family& family = *tower.family;
  const bool is_fixed = routed && family.experts_ignore_activation_keys;
  const auto name = FirstOf(tower.config, is_fixed ? "" : family.activation_keys)
                        .ValueOr(std::string(family.activation));
  if (IsOneOf(name, {"silu", "swish"})) return Activation::kSilu;
  if (IsOneOf(name,
              {"gelu_new", "gelu_fast", "gelu_accurate", "gelu_pytorch_tanh", "gelu_python_tanh"}))
    return Activation::kGeluTanh;
  if (IsOneOf(name, {"gelu", "gelu_python"}))
    return family.gelu_means_tanh ? Activation::kGeluTanh : Activation::kGelu;
  if (name == "quick_gelu") return Activation::kQuickGelu;
  if (name == "relu") return Activation::kRelu;
  if (name == "relu2") return Activation::kRelu2;
  return name == "linear" ? std::optional(Activation::kIdentity) : std::nullopt;
}

// Where there is a list, the entry for the first number in the block's name.
std::optional<Config> OfThisLayer(const Config& value, std::string_view block) {
  if (!value.is_list()) return value;
  const std::vector<std::string_view> parts = absl::StrSplit(block, '.');
  const auto number = std::ranges::find_if(parts, IsNumber);
  const std::vector<Config> entries = value.Items();
  size_t layer = 0;
  if (number == parts.end() || !absl::SimpleAtoi(*number, &layer) || layer >= entries.size())
    return std::nullopt;
  return entries[layer];
}

std::optional<Clamp> ClampOf(const Tower& tower, std::string_view block, bool routed) {
  const Family& family = *tower.family;
  if (family.clamp == ClampKind::kNone) {
    const bool has_limits = FirstOf(tower.config, "swiglu_clamp_exp swiglu_clamp_shexp").is_set();
    return has_limits ? std::nullopt : std::optional(Clamp());
  }
  const std::string_view keys = routed ? family.expert_limit_keys : family.mlp_limit_keys;
  if (keys.empty()) return Clamp();
  const std::optional<Config> value = OfThisLayer(FirstOf(tower.config, keys), block);
  if (!value) return std::nullopt;
  const auto limit =
      static_cast<float>(std::min<double>(value->ValueOr<double>(family.limit), FLT_MAX));
  if (family.clamp != ClampKind::kSwiglu) return limit > 0 ? Clamp{family.clamp, limit} : Clamp();
  if (limit <= 0) value->Refuse("expected a positive number");
  const double alpha = tower.config["swiglu_alpha"].ValueOr(1.702);
  return Clamp{family.clamp, limit,
               static_cast<float>(std::clamp<double>(alpha, -FLT_MAX, FLT_MAX))};
}

}  // namespace

std::optional<GateFormula> FindFormula(const Tower& tower, std::string_view block, bool routed) {
  if (tower.family == nullptr) return std::nullopt;
  const std::optional<Clamp> clamp = ClampOf(tower, block, routed);
  if (!clamp) return std::nullopt;
  if (clamp->kind == ClampKind::kSwiglu) return GateFormula{.clamp = *clamp};
  const std::optional<Activation> activation = ActivationOf(tower, routed);
  return activation ? std::optional(GateFormula{*activation, *clamp}) : std::nullopt;
}

}  // namespace qlinear
