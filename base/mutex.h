// The standard mutex and lock, with the annotations that clang's -Wthread-safety checks.
#pragma once

#include <absl/base/thread_annotations.h>

#include <mutex>

namespace qlinear {

class ABSL_LOCKABLE Mutex {
 public:
  // For lambdas, which clang checks apart from the function that holds the lock.
  void AssertHeld() const ABSL_ASSERT_EXCLUSIVE_LOCK() {}

 private:
  friend class Lock;
  std::mutex native_;
};

class ABSL_SCOPED_LOCKABLE Lock {
 public:
  explicit Lock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : native_(mutex.native_, std::defer_lock) {
    Take();
  }
  Lock(Mutex& mutex, std::defer_lock_t later) ABSL_LOCKS_EXCLUDED(mutex)
      : native_(mutex.native_, later) {}
  ~Lock() ABSL_UNLOCK_FUNCTION() = default;

  bool TryToTake() ABSL_EXCLUSIVE_TRYLOCK_FUNCTION(true) { return native_.try_lock(); }
  // Most locks are held for less time than it takes to sleep and wake.
  void Take() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    for (int tries = 0; tries < 64; ++tries) {
      if (native_.try_lock()) return;
      __builtin_ia32_pause();
    }
    native_.lock();
  }
  void Release() ABSL_UNLOCK_FUNCTION() { native_.unlock(); }

  // For condition variables.
  std::unique_lock<std::mutex>& native() { return native_; }

 private:
  std::unique_lock<std::mutex> native_;
};

}  // namespace qlinear
