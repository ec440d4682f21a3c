// qlinear-server --check.
#pragma once

#include "server/model/model.h"

namespace qlinear {

// Both print a model's layers and blocks, its size, and what became of its tensors.
void PrintAsTable(const Model& model, TileOrder order);
// One object, on one line.
void PrintAsJson(const Model& model, TileOrder order);

}  // namespace qlinear
