// auto-round: the GPTQ or AWQ layout, with its own config and overrides.
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/names.h"
#include "server/checkpoint/pattern.h"
#include "server/checkpoint/schemes/gptq.h"

namespace qlinear {
namespace {

class AutoRound {
 public:
  explicit AutoRound(const Config& config) : config_(config) {
    const Config format = config["packing_format"];
    const auto packing = format.As<std::string>();
    is_awq_ = packing == "auto_round:auto_awq";
    is_v1_ = packing == "auto_round:auto_gptq";
    if (!is_awq_ && !is_v1_ && packing != "auto_round" && packing != "auto_round:gptqmodel") {
      format.Refuse("the {:?} packing is not supported", packing);
    }
    if (!config["rotation_config"].empty()) {
      config["rotation_config"].Refuse("rotated weights are not supported");
    }
    ExpectKnownKeys(config,
                    {"bits", "group_size", "sym", "data_type", "packing_format", "zero_point"});
    for (const auto& [key, values] : config["extra_config"].Members()) {
      ExpectKnownKeys(values, {"bits", "group_size", "sym", "data_type"});
      by_name_.emplace(key, values);
      // Thousands of plain names are common, and need no regex.
      const bool is_plain = key.find_first_of("*+?^$|()[]{}\\") == std::string::npos;
      in_order_.push_back(
          {key, is_plain ? std::nullopt : std::optional(Pattern(key, values.location())), values});
    }
  }

  QuantizedMatrix operator()(LayerTensors& layer) const {
    const Config overrides = OverridesFor(layer.name());
    const auto key = [&](const char* name) {
      return overrides[name] ? overrides[name] : config_[name];
    };
    if (const Config type = key("data_type"); type && !type.Keyword().starts_with("int")) {
      type.Refuse("the type {:?} is not supported", type.Keyword());
    }
    const int64_t group_size = key("group_size").GroupSize();
    if (is_awq_) {
      key("bits").OneOf({4});
      return ReadAwqGemm(layer, group_size);
    }
    const int bits = key("bits").OneOf({2, 3, 4, 8});
    const GptqZeros v1 = bits == 3 ? GptqZeros::kFieldLessOne : GptqZeros::kWordLessOne;
    return ReadGptq(layer, {.bits = bits,
                            .group_size = group_size,
                            .symmetric = key("sym").ValueOr(false),
                            .zeros = is_v1_ ? v1 : GptqZeros::kExact,
                            .subtracted_bits = bits});
  }

 private:
  struct Override {
    std::string text;
    std::optional<Pattern> pattern;
    Config values;
  };

  Config OverridesFor(const std::string& layer) const {
    if (const auto exact = by_name_.find(layer); exact != by_name_.end()) return exact->second;
    for (const auto& [text, pattern, values] : in_order_) {
      if (pattern ? pattern->IsFoundIn(layer) : Contains(layer, text)) return values;
    }
    return {};
  }

  Config config_;
  bool is_awq_ = false;
  bool is_v1_ = false;
  std::map<std::string, Config> by_name_;
  std::vector<Override> in_order_;
};

}  // namespace

LayerReader AutoRoundScheme(const Config& config) { return AutoRound(config); }

}  // namespace qlinear
