// Which part of each layer a shard holds.
//
// A plain layer is cut into rows. An MLP is cut along its intermediate dimension, so that the
// shards' results only have to be added. Experts are dealt out whole.
#pragma once

#include <span>
#include <vector>

#include "server/model/model.h"

namespace qlinear {

// Where a layer can be cut without cutting a group.
struct Grain {
  int64_t group_rows = 1;
  int64_t group_columns = 0;
  std::vector<int32_t> group_of_column;  // As in QuantizedMatrix.
  bool has_multipliers = false;          // Then even a row of one group stays whole.
};

// One slice for each of the model's layers, which need no weights. The grains are in their order.
std::vector<Slice> CutModel(const Model& outline, std::span<const Grain> grains, Shard shard);

// The slice must not be empty. Of the shards that share a row, one keeps its bias.
QuantizedMatrix TakeSlice(const QuantizedMatrix& matrix, const Slice& slice);

}  // namespace qlinear
