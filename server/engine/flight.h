#pragma once

#include <absl/status/status.h>

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "base/clock.h"
#include "kernels/backend.h"
#include "server/engine/pass.h"

namespace qlinear {

// A lane, and the calls that travel on it together. Those with equal operations share a pass over
// the weights, and all passes share their launches, which cost the host more than a small kernel
// costs the device.
class Flight {
 public:
  Flight(Backend& backend, LaneOptions options)
      : backend_(backend), lane_(backend.NewLane(options)), options_(options) {}

  Lane& lane() { return *lane_; }
  int64_t lane_bytes() const { return options_.bytes; }
  Priority priority() const { return options_.priority; }
  std::span<Pass> passes() { return std::span(passes_).first(pass_count_); }

  // False if there is no room for it. An empty flight takes anything.
  bool Board(const Segment& segment);
  bool empty() const { return rows_ == 0; }
  bool full() const { return rows_ >= kMaxRows; }
  // Whether Launch returns at once.
  bool is_quick() const { return backend_.ReturnsQuickly(multiply_adds_); }

  void Launch() { lane_->Run(Lower(/*is_early=*/false)); }
  // In place of Launch, for a guess and then for its call. See EarlyLane.
  bool Expect() { return lane_->early()->Expect(Lower(/*is_early=*/true)); }
  bool Deliver() { return lane_->early()->Deliver(Lower(/*is_early=*/true)); }
  // Frees the lane's memory too.
  void Clear();

  Time launched;
  absl::Status status;
  bool was_launched_early = false;
  ModelHandle guessed_model;         // Kernels that were called off may still read its weights.
  std::atomic<bool> polled = false;  // It then belongs to the thread that finds it landed.

 private:
  // More would leave the other lanes idle while this one is loaded.
  static constexpr int kMaxRows = 64;

  // Each gives null if there is no room.
  Pass* FindPass(const Operation& operation, int rows);
  Pass* OpenPass(const Operation& operation);
  const Steps& Lower(bool is_early);
  void FreeMemory();

  const Backend& backend_;
  std::unique_ptr<Lane> lane_;
  LaneOptions options_;

  int rows_ = 0;
  int64_t bytes_ = 0;
  int64_t multiply_adds_ = 0;  // For one row of each pass.

  std::vector<Pass> passes_;  // Kept for their capacity.
  size_t pass_count_ = 0;
  Steps steps_;
};

}  // namespace qlinear
