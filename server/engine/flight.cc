#include "server/engine/flight.h"

#include <algorithm>

namespace qlinear {
namespace {

// Past about 70 µs on an H100, waiting for each other costs calls more than a launch would.
constexpr int64_t kMaxSharedMultiplyAdds = int64_t{1} << 28;

}  // namespace

bool Flight::Board(const Segment& segment) {
  const Operation& operation = segment.call->operation;
  const size_t index = std::ranges::find_if(passes(),
                                            [&](const Pass& pass) {
                                              return pass.operation() == operation &&
                                                     pass.rows() + segment.rows <= kMaxDecodeRows;
                                            }) -
                       passes().begin();
  const bool is_new = index == pass_count_;
  const int64_t multiply_adds = multiply_adds_ + (is_new ? operation.multiply_adds() : 0);
  const int64_t bytes = bytes_ + segment.rows * operation.lane_bytes();
  if (!empty()) {
    if (rows_ + segment.rows > kMaxRows || bytes > lane_bytes_) return false;
    if (is_new &&
        (multiply_adds > kMaxSharedMultiplyAdds || !backend_.ReturnsQuickly(multiply_adds)))
      return false;
  }
  if (is_new && pass_count_++ == passes_.size()) passes_.emplace_back(*lane_);
  passes_[index].Add(segment);
  rows_ += segment.rows;
  bytes_ = bytes;
  multiply_adds_ = multiply_adds;
  return true;
}

void Flight::Launch() {
  lane_->shared().Reset();
  lane_->scratch().Reset();
  products_.clear();
  for (Pass& pass : passes()) pass.AddFirstStage(products_);
  Multiply();
  for (Pass& pass : passes()) pass.AddSecondStage(products_);
  Multiply();
  for (Pass& pass : passes()) pass.MixExperts();
}

void Flight::Multiply() {
  if (!products_.empty()) lane_->Multiply(products_);
  products_.clear();
}

void Flight::Clear() {
  for (Pass& pass : passes()) pass.Clear();
  rows_ = 0;
  bytes_ = multiply_adds_ = 0;
  pass_count_ = 0;
}

}  // namespace qlinear
