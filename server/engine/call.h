// A request that has been checked, in the engine's terms.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>

#include <cstdint>
#include <numeric>
#include <span>

#include "base/clock.h"
#include "base/decode_size.h"
#include "server/model/registry.h"

namespace qlinear {

class Pass;
struct Share;

// What is done to each input row. Calls with equal operations can share a pass over the weights.
struct Operation {
  // Adds the steps that take the pass's input to its outputs.
  void (*lower)(Pass&) = nullptr;
  // What `lower` goes by.
  absl::InlinedVector<const Layer*, 4> layers;
  const Block* block = nullptr;
  int top_k = 0;  // Experts per row; 0 unless the block is routed.
  GateFormula formula;

  FloatType input_type = FloatType::kF16;
  FloatType output_type = FloatType::kF16;
  int in_features = 0;
  // Of each output. A shard may give only some of the columns, or none.
  absl::InlinedVector<int, 4> out_features;

  // The rest are all for one row.
  int64_t multiply_adds = 0;
  int64_t shared_bytes = 0;  // These two are what `lower` takes from a lane's arenas.
  int64_t scratch_bytes = 0;

  bool operator==(const Operation&) const = default;

  int64_t input_bytes() const { return int64_t{in_features} * SizeOf(input_type); }
  int64_t output_bytes(size_t output) const {
    return int64_t{out_features[output]} * SizeOf(output_type);
  }
  int64_t reply_bytes() const {
    return std::reduce(out_features.begin(), out_features.end(), int64_t{0}) * SizeOf(output_type);
  }
  // The overhead covers alignment and the small per-row arrays.
  int64_t lane_bytes() const {
    return input_bytes() + reply_bytes() + shared_bytes + 2 * kProductOverhead +
           CeilDiv<int64_t>(scratch_bytes, LaneOptions::kScratchPerByte);
  }
};

// What it points to lasts until it has finished.
class Call {
 public:
  virtual ~Call() = default;

  // Whether the caller no longer wants it. Such a call is dropped unless it has started.
  virtual bool Cancelled() const = 0;
  // Called once, on any thread. The engine does not touch the call afterwards.
  virtual void Finish(absl::Status status) = 0;

  absl::Status StillWanted(Time now) const {
    if (now >= deadline) return absl::DeadlineExceededError("the deadline passed in the queue");
    return Cancelled() ? absl::CancelledError("the call was cancelled") : absl::OkStatus();
  }

  bool has_decode_size() const {
    return IsDecodeSize(rows, rows * (operation.input_bytes() + operation.reply_bytes()));
  }

  Share* share = nullptr;  // Its caller's.
  ModelHandle model;
  Operation operation;
  int rows = 0;
  std::span<const float> row_scales;
  std::span<const int32_t> expert_ids;
  std::span<const float> expert_weights;
  // Rows without gaps. The caller may still be writing to them, which spoils only its own results.
  const uint8_t* input = nullptr;
  absl::InlinedVector<uint8_t*, 4> outputs;
  bool is_pinned = false;  // The device reaches the input and the outputs where they are.

  Time deadline = Time::max();
  Time submitted;
  Time started;  // Stays at the epoch if the call never reached the device.
  Duration on_device{};
};

}  // namespace qlinear
