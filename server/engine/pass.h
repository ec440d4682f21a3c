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

// One trip through a lane: copies in the rows of calls with equal operations, starts the device
// work for all of them, and copies each call's results out. Reused from trip to trip.
class Pass {
 public:
  explicit Pass(Lane& lane) : lane_(lane) {}

  void Launch(std::span<const Segment> segments);
  // Once the lane has finished. Fails a segment whose finite input gave a result that is not.
  void Collect(std::span<Segment> segments) const;

  int rows() const { return input_.count; }
  int64_t weight_bytes() const { return weight_bytes_; }

 private:
  // The rows that go through one MLP. They are consecutive among all (row, expert) slots.
  struct Visit {
    const Mlp* mlp;
    InputRows input;
    int first_slot;
  };

  void CopyIn(const Operation& operation, std::span<const Segment> segments);
  void LaunchBlock(const Operation& operation, std::span<const Segment> segments);
  const Term* Route(const Operation& operation, std::span<const Segment> segments);
  void AddProduct(const Layer& layer, const InputRows& input, OutputRows output,
                  Activation activation = Activation::kIdentity);
  void Multiply();

  Lane& lane_;
  InputRows input_;
  std::vector<OutputRows> outputs_;
  int64_t weight_bytes_ = 0;
  std::vector<Product> products_;
  std::vector<Visit> visits_;
  std::vector<std::pair<int32_t, int32_t>> choices_;  // (expert, index of the term)
};

}  // namespace qlinear
