#include "base/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <latch>
#include <memory>
#include <utility>

#include "base/mutex.h"

namespace qlinear {
namespace {

// Shared with helpers, which may start only after the loop is over and then find nothing to do.
class Loop {
 public:
  Loop(int64_t count, const std::function<void(int64_t)>& body)
      : count_(count), body_(body), unfinished_(count), failed_index_(count) {}

  void Help() {
    for (int64_t index = next_++; index < count_; index = next_++) {
      if (index < failed_index_) Run(index);
      unfinished_.count_down();
    }
  }

  void Join() {
    unfinished_.wait();
    const Lock lock(mutex_);
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  void Run(int64_t index) {
    try {
      body_(index);
    } catch (...) {
      const Lock lock(mutex_);
      if (index > failed_index_) return;
      failed_index_ = index;
      failure_ = std::current_exception();
    }
  }

  int64_t count_;
  const std::function<void(int64_t)>& body_;
  std::atomic<int64_t> next_ = 0;
  std::latch unfinished_;
  Mutex mutex_;
  std::atomic<int64_t> failed_index_;
  std::exception_ptr failure_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

ThreadPool::ThreadPool(int threads, Duration linger) {
  for (int i = 0; i < threads; ++i) {
    threads_.emplace_back([=, this](const std::stop_token& stop) { Work(stop, linger); });
  }
}

void ThreadPool::Post(std::function<void()> job, int64_t copies) {
  {
    const Lock lock(mutex_);
    for (int64_t i = 1; i < copies; ++i) jobs_.push_back(job);
    jobs_.push_back(std::move(job));
    has_jobs_ = true;
  }
  for (int64_t i = 0; i < copies; ++i) posted_.notify_one();
}

void ThreadPool::ParallelFor(int64_t count, const std::function<void(int64_t)>& body) {
  const auto loop = std::make_shared<Loop>(count, body);
  const int64_t helpers = std::min(count - 1, std::ssize(threads_));
  if (helpers > 0) Post([loop] { loop->Help(); }, helpers);
  loop->Help();
  loop->Join();
}

void ThreadPool::Work(const std::stop_token& stop, Duration linger) {
  while (const std::function<void()> job = NextJob(stop, linger)) job();
}

// Null once the pool stops.
std::function<void()> ThreadPool::NextJob(const std::stop_token& stop, Duration linger) {
  for (const Time end = Clock::now() + linger; Clock::now() < end; std::this_thread::yield()) {
    if (!has_jobs_) continue;
    Lock lock(mutex_, std::defer_lock);
    if (lock.TryToTake() && has_jobs_) return PopJob();
  }
  Lock lock(mutex_);
  return posted_.wait(lock.native(), stop, [this] { return has_jobs_.load(); }) ? PopJob()
                                                                                : nullptr;
}

std::function<void()> ThreadPool::PopJob() {
  std::function<void()> job = std::move(jobs_.front());
  jobs_.pop_front();
  has_jobs_ = !jobs_.empty();
  return job;
}

}  // namespace qlinear
