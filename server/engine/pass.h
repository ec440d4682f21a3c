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

// One pass over some weights, for calls with equal operations: copies their rows in, says what the
// device has to do, and copies each call's results out. Reused from call to call.
class Pass {
 public:
  explicit Pass(Lane& lane) : lane_(lane) {}

  void Add(const Segment& segment);
  void Clear();
  std::span<Segment> segments() { return segments_; }
  const Operation& operation() const { return segments_.front().call->operation; }
  int rows() const { return rows_; }

  // In this order. Each stage's products must be started before the next stage.
  void AddFirstStage(std::vector<Product>& products);
  void AddSecondStage(std::vector<Product>& products);
  void MixExperts();
  // Once the lane has finished. Fails a segment whose finite input gave a result that is not.
  void Collect();

  PassReport Report() const;

 private:
  // The rows that go through one MLP. They are consecutive among all (row, expert) slots.
  struct Visit {
    const Mlp* mlp;
    InputRows input;
    int first_slot;
  };

  void CopyIn();
  InputRows InputFor(const Layer& layer);
  void AddHiddenProducts(std::vector<Product>& products);
  void Route();
  OutputRows TakeSlots(int pitch);
  Product Use(const Layer& layer, const InputRows& input, OutputRows output,
              Activation activation = Activation::kIdentity);

  Lane& lane_;
  std::vector<Segment> segments_;
  int rows_ = 0;
  InputRows input_;
  std::vector<OutputRows> outputs_;
  int64_t weight_bytes_ = 0;

  // For blocks.
  std::vector<Visit> visits_;
  OutputRows hidden_;
  OutputRows parts_;  // Each expert's results.
  Term* terms_ = nullptr;
  std::vector<std::pair<int32_t, int32_t>> choices_;  // (expert, index of the term)
};

}  // namespace qlinear
