#pragma once

#include <optional>
#include <string_view>

#include "kernels/format/activation.h"
#include "server/checkpoint/tower.h"

namespace qlinear {

// The formula of a tower's block. Empty unless its family, and the activation that its config
// names, are both known here: a config alone does not tell, as gpt-oss's shows.
std::optional<GateFormula> FindFormula(const Tower& tower, std::string_view block, bool routed);

}  // namespace qlinear
