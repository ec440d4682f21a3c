// Counts the bytes that accepted calls and their replies hold.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "base/arithmetic.h"
#include "base/error.h"

namespace qlinear {

// Decode calls may use all of a budget. Other work leaves them a quarter.
enum class Share : uint8_t { kAll, kThreeQuarters };

// Thread-safe. A budget with a parent is a share of it, and both must outlive their charges.
class Budget {
  struct Refund {
    int64_t bytes;
    void operator()(Budget* budget) const { budget->Add(-bytes); }
  };

 public:
  using Charge = std::unique_ptr<Budget, Refund>;

  Budget(const char* name, int64_t limit, Budget* parent = nullptr)
      : name_(name), limit_(limit), parent_(parent) {}

  int64_t used() const { return used_; }
  int64_t limit(Share share = Share::kAll) const {
    return share == Share::kAll ? limit_ : limit_ / 4 * 3;
  }

  // For memory that is taken already.
  Charge Record(int64_t bytes) {
    Add(bytes);
    return {this, {bytes}};
  }

  // Throws RESOURCE_EXHAUSTED.
  Charge Reserve(int64_t bytes, Share share) {
    Charge charge = Record(bytes);
    for (const Budget* budget = this; budget != nullptr; budget = budget->parent_) {
      if (budget->used_ <= budget->limit(share)) continue;
      Fail(Code::kResourceExhausted,
           "{} is at its limit of {} bytes in flight, and the call needs {}", budget->name_,
           budget->limit(share), bytes);
    }
    return charge;
  }

  // For a request or a reply that is no call's. All open RPCs' short ones fit well into a quarter.
  Charge ReserveMessage(size_t bytes) {
    return Reserve(static_cast<int64_t>(bytes),
                   bytes > 16 * kKiB ? Share::kThreeQuarters : Share::kAll);
  }

 private:
  void Add(int64_t bytes) {
    for (Budget* budget = this; budget != nullptr; budget = budget->parent_) budget->used_ += bytes;
  }

  const char* name_;
  int64_t limit_;
  Budget* parent_;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace qlinear
