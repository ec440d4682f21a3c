#pragma once

#include <optional>

#include "kernels/format/activation.h"
#include "server/checkpoint/checkpoint.h"

namespace qlinear {

// The formula of the checkpoint's MLPs. Empty unless its model type, and the activation that its
// config names, are both known here: a config alone does not tell, as gpt-oss's shows.
std::optional<GateFormula> FindFormula(const Checkpoint& checkpoint);

}  // namespace qlinear
