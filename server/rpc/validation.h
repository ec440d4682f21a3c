// Checks requests, and puts them in the engine's terms. Every refusal says what was expected and
// what came.
#pragma once

#include <cstdint>
#include <deque>

#include "base/error.h"
#include "qlinear/v1/linear.pb.h"
#include "server/engine/call.h"

namespace qlinear {

// Fills in `call`, which then points into `request` and `result`. A call that is refused for its
// rows leaves their limit in `result`. `max_bytes` bounds the input and the reply together.
void PrepareCall(const v1::Call& request, const Registry& registry, int64_t max_bytes, Call& call,
                 v1::Result& result);

struct RowRange {
  // Consecutive both in the whole layer and in the slice that is held.
  struct Piece {
    int first_row;
    int first_held;
    int count;
  };
  ModelHandle model;
  const Layer* layer = nullptr;
  FloatType type = FloatType::kF32;
  int total_rows = 0;
  std::deque<Piece> pieces;
};

RowRange PrepareDequantize(const v1::DequantizeRequest& request, const Registry& registry,
                           uint64_t fingerprint = 0);

}  // namespace qlinear
