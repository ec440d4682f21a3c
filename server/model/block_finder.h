#pragma once

#include <vector>

#include "server/checkpoint/checkpoint.h"
#include "server/model/model.h"

namespace qlinear {

// The MLPs and sets of experts that the model can compute exactly as the checkpoint means them: all
// their layers are loaded, their shapes fit, and they hold no tensor that would be ignored.
std::vector<Block> FindBlocks(const Model& model, const Checkpoint& checkpoint);

}  // namespace qlinear
