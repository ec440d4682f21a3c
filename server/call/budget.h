// Counts the bytes that accepted calls and their replies hold.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>

#include "base/arithmetic.h"
#include "base/error.h"

namespace qlinear {

// Decode calls may use all of a budget. Other work leaves them a quarter.
enum class Portion : uint8_t { kAll, kThreeQuarters };

// Thread-safe. A budget with a parent is a part of it, and both must outlive their charges.
class Budget {
  struct Refund {
    int64_t bytes;
    void operator()(Budget* budget) const { budget->Add(-bytes); }
  };

 public:
  using Charge = std::unique_ptr<Budget, Refund>;

  // In place of a limit: it gets no more once it has twice what its parent has left. However many
  // take all that they can, they leave room for a newcomer.
  static constexpr int64_t kFairShare = 0;

  Budget(const char* name, int64_t limit, Budget* parent = nullptr)
      : name_(name), limit_(limit), parent_(parent) {}

  int64_t used() const { return used_; }
  int64_t limit(Portion portion = Portion::kAll) const {
    return portion == Portion::kAll ? limit_ : limit_ / 4 * 3;
  }

  // For memory that is taken already.
  Charge Record(int64_t bytes) {
    Add(bytes);
    return {this, {bytes}};
  }

  // Throws RESOURCE_EXHAUSTED.
  Charge Reserve(int64_t bytes, Portion portion) {
    Charge charge = Record(bytes);
    for (const Budget* budget = this; budget != nullptr; budget = budget->parent_) {
      const int64_t limit = budget->limit_ == kFairShare
                                ? 2 * budget->parent_->Left(portion) + bytes
                                : budget->limit(portion);
      if (budget->used_ <= limit) continue;
      Fail(Code::kResourceExhausted,
           "{} is at its limit of {} bytes in flight, and the call needs {}", budget->name_, limit,
           bytes);
    }
    return charge;
  }

  // For a request or a reply that is no call's. All open RPCs' short ones fit well into a quarter.
  Charge ReserveMessage(size_t bytes) {
    return Reserve(static_cast<int64_t>(bytes),
                   bytes > 16 * kKiB ? Portion::kThreeQuarters : Portion::kAll);
  }

 private:
  int64_t Left(Portion portion) const { return std::max<int64_t>(limit(portion) - used_, 0); }

  void Add(int64_t bytes) {
    for (Budget* budget = this; budget != nullptr; budget = budget->parent_) budget->used_ += bytes;
  }

  const char* name_;
  int64_t limit_;
  Budget* parent_;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace qlinear
