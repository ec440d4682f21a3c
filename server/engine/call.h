// A request that has been checked, in the engine's terms.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>

#include <cstdint>
#include <span>
#include <string>

#include "base/clock.h"
#include "server/model/registry.h"

namespace qlinear {

// What is done to each input row. Calls with equal operations can share a pass over the weights.
struct Operation {
  // Either layers, for a Gemv, or a block.
  absl::InlinedVector<const Layer*, 4> layers;
  const Block* block = nullptr;
  int top_k = 0;  // Experts per row; 0 unless the block is routed.
  GateFormula formula;
  FloatType input_type = FloatType::kF16;
  FloatType output_type = FloatType::kF16;

  bool operator==(const Operation&) const = default;

  int in_features() const {
    return block != nullptr ? block->in_features() : layers.front()->in_features();
  }
  int output_count() const { return block != nullptr ? 1 : static_cast<int>(layers.size()); }
  // A shard may give only some of the columns, or none.
  int out_features(int output) const {
    return block != nullptr ? block->held_rows() : layers[output]->held_rows();
  }

  // These are all for one row.
  int64_t input_bytes() const { return int64_t{in_features()} * SizeOf(input_type); }
  int64_t output_bytes(int output) const {
    return int64_t{out_features(output)} * SizeOf(output_type);
  }
  int64_t reply_bytes() const;
  int64_t multiply_adds() const;
  // The most that a row takes from either of a lane's arenas.
  int64_t lane_bytes() const;
};

// The spans and strings belong to the subclass, and last until it is destroyed.
class Call {
 public:
  virtual ~Call() = default;

  // Whether the caller has gone. Such a call is dropped unless it has started.
  virtual bool Cancelled() const = 0;
  // Called once, on any thread. The engine does not touch the call afterwards.
  virtual void Finish(absl::Status status) = 0;

  ModelHandle model;
  Operation operation;
  int rows = 0;
  const uint8_t* input = nullptr;
  std::span<const float> row_scales;
  std::span<const int32_t> expert_ids;
  std::span<const float> expert_weights;
  absl::InlinedVector<std::string*, 4> outputs;  // The engine appends to these.

  int64_t lane_bytes_per_row = 0;  // The engine notes it, to work it out only once.
  Time deadline = Time::max();
  Time submitted;
  Time started;  // Stays at the epoch if the call never reached the device.
  Duration on_device{};
};

}  // namespace qlinear
