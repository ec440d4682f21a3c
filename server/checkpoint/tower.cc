#include "server/checkpoint/tower.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <vector>

#include "base/names.h"

namespace qlinear {
namespace {

bool IsVision(std::string_view part) {
  return ContainsAny(part, {"vision", "visual", "image"}) || part == "vit";
}

bool IsForeign(std::string_view part) {
  return IsVision(part) || ContainsAny(part, {"audio", "speech", "projector", "connector", "merger",
                                              "resampler", "adapter", "aligner"});
}

bool HoldsLayers(std::string_view part) {
  return IsOneOf(part, {"layers", "layer", "blocks", "block", "resblocks", "h"});
}

bool LeadsToLayers(std::string_view part) {
  return HoldsLayers(part) ||
         IsOneOf(part, {"model", "language_model", "text_model", "llm", "transformer", "backbone",
                        "encoder", "decoder", "mtp"});
}

Config TextPartOf(const Config& config) {
  return config["text_config"].Or(config["llm_config"]).Or(config["language_config"]);
}

// The config that one part of a name leads to, if any.
Config Enter(const Config& config, std::string_view part) {
  if (IsVision(part)) return config["vision_config"];
  const Config inner = config[fmt::format("{}_config", part)].Or(config[part]);
  return inner.is_object() && inner["model_type"] ? inner : Config();
}

}  // namespace

Tower TowerOf(const Config& model, std::string_view name) {
  std::vector<std::string_view> path = absl::StrSplit(name, '.');
  path.erase(std::ranges::find_if(path, IsNumber), path.end());

  Config config = model;
  bool has_strange_part = false;
  for (const std::string_view part : path) {
    const Config inner = Enter(config, part);
    if (inner && IsVision(part)) {
      if (!HoldsLayers(path.back())) return {};
      const std::string type = inner["model_type"].Keyword();
      return {inner, type, FindFamily(type, Modality::kVision)};
    }
    if (inner) {
      config = inner;
    } else if (IsForeign(part)) {
      return {};
    } else {
      has_strange_part |= !LeadsToLayers(part);
    }
  }
  if (has_strange_part && (TextPartOf(config) || config["vision_config"])) return {};
  const Config text = TextPartOf(config).Or(config);
  const std::string type = text["model_type"].Or(config["model_type"]).Keyword();
  return {text, type, FindFamily(type, Modality::kText)};
}

}  // namespace qlinear
