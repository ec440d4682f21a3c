#include "server/engine/call.h"

#include <algorithm>

namespace qlinear {

int64_t Operation::reply_bytes() const {
  int64_t bytes = 0;
  for (int output = 0; output < output_count(); ++output) bytes += output_bytes(output);
  return bytes;
}

int64_t Operation::multiply_adds() const {
  if (block == nullptr) return reply_bytes() / SizeOf(output_type) * in_features();
  return int64_t{std::max(top_k, 1)} * block->held_width() *
         (2 * block->in_features() + block->out_features());
}

int64_t Operation::lane_bytes() const {
  // The overheads cover alignment and the small per-row arrays too.
  int64_t bytes = input_bytes() + reply_bytes() + 2 * kProductOverhead;
  for (const Layer* layer : layers) {
    bytes += layer->scratch_per_row() + kProductOverhead;
    if (!layer->slice.has_all_columns()) bytes += input_bytes() + kProductOverhead;
  }
  if (block != nullptr) {
    const int64_t floats = 2 * block->held_width() + block->out_features();
    bytes += std::max(top_k, 1) * (block->scratch_per_row + 4 * floats + 4 * kProductOverhead);
  }
  return bytes;
}

}  // namespace qlinear
