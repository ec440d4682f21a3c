#pragma once

#include <cstdint>
#include <span>

#include "base/arithmetic.h"
#include "base/error.h"

namespace qlinear {

// Hands out pieces of memory that it does not own and never touches, and takes all back at once.
class Arena {
 public:
  static constexpr int64_t kAlignment = 128;

  Arena() = default;
  explicit Arena(std::span<uint8_t> memory) : memory_(memory) {}

  template <typename T = uint8_t>
  T* Take(int64_t count) {
    const int64_t bytes = RoundUp<int64_t>(count * sizeof(T), kAlignment);
    if (bytes > std::ssize(memory_) - used_) {
      Fail(Code::kInternal, "a lane of {} bytes is too small for its work", memory_.size());
    }
    return reinterpret_cast<T*>(memory_.data() + std::exchange(used_, used_ + bytes));
  }

  void Reset() { used_ = 0; }

 private:
  std::span<uint8_t> memory_;
  int64_t used_ = 0;
};

}  // namespace qlinear
