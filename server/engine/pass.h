#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/backend.h"
#include "server/engine/call.h"

namespace qlinear {

// Some rows of a call.
struct Segment {
  Call* call = nullptr;
  int first_row = 0;
  int rows = 0;
  absl::Status status;
};

struct PassReport {
  const Model& model;
  int calls = 0;
  int rows = 0;
  int64_t weight_bytes = 0;
};

// One pass over some weights, for calls with equal operations. The device works on a lone call's
// own buffers if it can reach them. Otherwise rows are copied in and out. Reused from call to call.
class Pass {
 public:
  Pass(Lane& lane, Steps& steps) : lane_(lane), steps_(steps) {}

  std::span<Segment> segments() { return segments_; }
  const Operation& operation() const { return segments_.front().call->operation; }
  int rows() const { return rows_; }

  // For an operation's `lower`.

  Lane& lane() { return lane_; }
  const InputRows& input() const { return input_; }
  const OutputRows& output(size_t index) const { return outputs_[index]; }
  void Multiply(int stage, const Layer& layer, const InputRows& input, OutputRows output,
                Activation activation = Activation::kIdentity);
  void Mix(const Mixture& mixture, std::span<const std::byte> routing) {
    steps_.mixtures.push_back(mixture);
    steps_.routing = routing;
  }

  // For its flight, in this order.

  void Add(const Segment& segment);
  // Work that is launched early gets a copy of the input, and writes only to its lane.
  void AddSteps(bool is_early);
  // Once the lane has finished. Fails a segment whose finite input gave a result that is not.
  void Collect();
  PassReport Report() const;
  void Clear();

 private:
  void PlaceInput(bool in_place, bool is_early);

  Lane& lane_;
  Steps& steps_;
  std::vector<Segment> segments_;
  int rows_ = 0;
  InputRows input_;
  std::vector<OutputRows> outputs_;
  int64_t weight_bytes_ = 0;
};

}  // namespace qlinear
