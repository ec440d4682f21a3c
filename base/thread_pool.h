#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace qlinear {

// Runs posted jobs in order of arrival. Thread-safe. Destruction finishes the queued jobs first.
class ThreadPool {
 public:
  explicit ThreadPool(int threads);

  // `job` must not throw.
  void Post(std::function<void()> job);

  // Calls `body` for every index below `count`, on this thread and on any idle ones. After an
  // exception no further index starts, and the exception of the lowest index is rethrown.
  void ParallelFor(int64_t count, const std::function<void(int64_t)>& body);

 private:
  void Work(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::function<void()>> jobs_;
  std::vector<std::jthread> threads_;  // Last, so that they stop first.
};

}  // namespace qlinear
