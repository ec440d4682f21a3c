#pragma once

#include <string>
#include <string_view>

#include "server/checkpoint/config.h"
#include "server/checkpoint/families.h"

namespace qlinear {

// The part of a model that has a config of its own: its language model, or its vision encoder.
struct Tower {
  Config config;
  std::string type;
  const Family* family = nullptr;  // Null if the type is unknown.
};

// The tower that a layer or block belongs to. Empty where that is open, as it is for a projector.
Tower TowerOf(const Config& model, std::string_view name);

}  // namespace qlinear
