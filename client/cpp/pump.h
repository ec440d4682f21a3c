// Decides which thread drives a completion queue.
//
// Waking a thread takes about as long as a whole kernel. So a thread that waits for a result leads:
// it reads the queue itself, also for the threads that wait behind it. The pump's own thread leads
// only while calls are open that nobody waits for.
#pragma once

#include <absl/functional/function_ref.h>

#include <condition_variable>
#include <functional>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"

namespace qlinear {

// Thread-safe.
class Pump {
 public:
  // What one thread waits for.
  class Event {
    friend class Pump;
    bool is_set_ = false;
    std::condition_variable changed_;
  };

  // `step` does a little of the work, and returns within about a millisecond.
  explicit Pump(std::function<void()> step) : step_(std::move(step)) {}

  // Time::max() would overflow where waits go by the system's clock.
  static constexpr Time kNever = Time() + std::chrono::years(100);

  // A step may call both. Wait is false if the time came first.
  bool Wait(Event& event, Time until = kNever);
  void Set(Event& event);

  // Someone leads while there have been more holds than releases.
  void Hold();
  void Release();
  // Leads in place of the pump's own thread, up to the next release. False if none came in time, or
  // another thread leads.
  bool Help(Time until);
  // Waits for the last release, and ends the pump's own thread.
  void Stop() { own_thread_ = {}; }

 private:
  bool Wait(Event& event, Time until, Lock& lock) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Unless another thread leads.
  void Lead(absl::FunctionRef<bool()> is_done, Time until, Lock& lock)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void LeadWhileHeld(const std::stop_token& stop);
  void StandBy(Lock& lock) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  std::function<void()> step_;
  Mutex mutex_;
  std::thread::id leader_ ABSL_GUARDED_BY(mutex_);
  std::vector<Event*> followers_ ABSL_GUARDED_BY(mutex_);
  int holds_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t releases_ ABSL_GUARDED_BY(mutex_) = 0;
  bool expects_help_ ABSL_GUARDED_BY(mutex_) = false;
  Event released_;
  std::condition_variable_any held_;
  std::jthread own_thread_;  // Started by the first hold.
};

}  // namespace qlinear
