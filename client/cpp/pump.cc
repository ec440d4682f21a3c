#include "client/cpp/pump.h"

#include <utility>

namespace qlinear {

bool Pump::Wait(Event& event, Time until) {
  std::unique_lock lock(mutex_);
  return Wait(event, until, lock);
}

bool Pump::Wait(Event& event, Time until, std::unique_lock<std::mutex>& lock) {
  const std::thread::id self = std::this_thread::get_id();
  const std::thread::id nobody;
  if (leader_ != nobody && leader_ != self) {
    followers_.push_back(&event);
    event.changed_.wait_until(lock, until, [&] { return event.is_set_ || leader_ == nobody; });
    std::erase(followers_, &event);
  }
  if (leader_ == nobody || leader_ == self) {
    const std::thread::id before = std::exchange(leader_, self);
    while (!event.is_set_ && Clock::now() < until) {
      lock.unlock();
      step_();
      lock.lock();
    }
    leader_ = before;
  }
  if (leader_ == nobody && !followers_.empty()) followers_.back()->changed_.notify_one();
  return event.is_set_;
}

void Pump::Set(Event& event) {
  const std::lock_guard lock(mutex_);
  event.is_set_ = true;
  event.changed_.notify_one();
}

void Pump::Hold() {
  const std::lock_guard lock(mutex_);
  if (holds_++ > 0) return;
  released_.is_set_ = false;
  if (!own_thread_.joinable()) {
    own_thread_ = std::jthread([this](const std::stop_token& stop) { LeadWhileHeld(stop); });
  }
  held_.notify_one();
}

void Pump::Release() {
  const std::lock_guard lock(mutex_);
  if (--holds_ > 0) return;
  released_.is_set_ = true;
  released_.changed_.notify_one();
}

void Pump::LeadWhileHeld(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (held_.wait(lock, stop, [&] { return holds_ > 0; })) Wait(released_, kNever, lock);
}

}  // namespace qlinear
