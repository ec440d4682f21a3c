#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"

namespace qlinear {

// Runs posted jobs in order of arrival. Thread-safe. Destruction finishes the queued jobs first.
class ThreadPool {
 public:
  // A thread that runs out of work looks for more for `linger`, before it sleeps.
  explicit ThreadPool(int threads, Duration linger = {});

  // `job` must not throw.
  void Post(std::function<void()> job, int64_t copies = 1);

  // Calls `body` for every index below `count`, on this thread and on any idle ones. After an
  // exception no further index starts, and the exception of the lowest index is rethrown.
  void ParallelFor(int64_t count, const std::function<void(int64_t)>& body);

 private:
  void Work(const std::stop_token& stop, Duration linger);
  std::function<void()> NextJob(const std::stop_token& stop, Duration linger);
  std::function<void()> PopJob() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::function<void()>> jobs_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> has_jobs_ = false;  // Saves lingering threads the lock.
  std::vector<std::jthread> threads_;   // Last, so that they stop first.
};

}  // namespace qlinear
