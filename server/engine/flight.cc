#include "server/engine/flight.h"

#include <algorithm>

namespace qlinear {
namespace {

// Past about 70 µs on an H100, waiting for each other costs calls more than a launch would.
constexpr int64_t kMaxSharedMultiplyAdds = int64_t{1} << 28;

}  // namespace

bool Flight::Board(const Segment& segment) {
  const Operation& operation = segment.call->operation;
  const int64_t bytes = segment.rows * operation.lane_bytes();
  if (!empty() && (rows_ + segment.rows > kMaxRows || bytes_ + bytes > lane_bytes())) return false;
  Pass* pass = FindPass(operation, segment.rows);
  if (pass == nullptr) pass = OpenPass(operation);
  if (pass == nullptr) return false;
  pass->Add(segment);
  rows_ += segment.rows;
  bytes_ += bytes;
  return true;
}

Pass* Flight::FindPass(const Operation& operation, int rows) {
  for (Pass& pass : passes()) {
    if (pass.operation() == operation && pass.rows() + rows <= backend_.rows_per_pass())
      return &pass;
  }
  return nullptr;
}

Pass* Flight::OpenPass(const Operation& operation) {
  const int64_t total = multiply_adds_ + operation.multiply_adds;
  if (!empty() && (total > kMaxSharedMultiplyAdds || !backend_.ReturnsQuickly(total)))
    return nullptr;
  multiply_adds_ = total;
  if (pass_count_ == passes_.size()) passes_.emplace_back(*lane_, steps_);
  return &passes_[pass_count_++];
}

const Steps& Flight::Lower(bool is_early) {
  FreeMemory();
  for (std::vector<Product>& products : steps_.stages) products.clear();
  steps_.mixtures.clear();
  for (Pass& pass : passes()) pass.AddSteps(is_early);
  steps_.input = pass_count_ == 1 ? passes_.front().input() : InputRows();
  if (pass_count_ != 1 || steps_.mixtures.empty()) steps_.routing = {};
  return steps_;
}

void Flight::FreeMemory() {
  lane_->shared().Reset();
  lane_->scratch().Reset();
}

void Flight::Clear() {
  FreeMemory();
  guessed_model.reset();
  for (Pass& pass : passes()) pass.Clear();
  rows_ = 0;
  bytes_ = multiply_adds_ = 0;
  pass_count_ = 0;
}

}  // namespace qlinear
