#include "client/cpp/pump.h"

#include <utility>

namespace qlinear {

bool Pump::Wait(Event& event, Time until) {
  Lock lock(mutex_);
  return Wait(event, until, lock);
}

bool Pump::Wait(Event& event, Time until, Lock& lock) {
  const std::thread::id self = std::this_thread::get_id();
  const std::thread::id nobody;
  if (leader_ != nobody && leader_ != self) {
    followers_.push_back(&event);
    while (!event.is_set_ && leader_ != nobody && Clock::now() < until)
      event.changed_.wait_until(lock.native(), until);
    std::erase(followers_, &event);
  }
  Lead([&] { return event.is_set_; }, until, lock);
  return event.is_set_;
}

void Pump::Lead(absl::FunctionRef<bool()> is_done, Time until, Lock& lock) {
  const std::thread::id self = std::this_thread::get_id();
  const std::thread::id nobody;
  if (leader_ != nobody && leader_ != self) return;
  const std::thread::id before = std::exchange(leader_, self);
  while (!is_done() && Clock::now() < until) {
    lock.native().unlock();
    step_();
    lock.native().lock();
  }
  leader_ = before;
  if (leader_ == nobody && !followers_.empty()) followers_.back()->changed_.notify_one();
}

bool Pump::Help(Time until) {
  Lock lock(mutex_);
  const uint64_t before = releases_;
  const auto is_done = [&] {
    mutex_.AssertHeld();
    return holds_ == 0 || releases_ != before;
  };
  Lead(is_done, until, lock);
  expects_help_ = true;
  return releases_ != before;
}

void Pump::Set(Event& event) {
  const Lock lock(mutex_);
  event.is_set_ = true;
  event.changed_.notify_one();
}

void Pump::Hold() {
  const Lock lock(mutex_);
  if (holds_++ > 0) return;
  released_.is_set_ = false;
  if (!own_thread_.joinable()) {
    own_thread_ = std::jthread([this](const std::stop_token& stop) { LeadWhileHeld(stop); });
  }
  held_.notify_one();
}

void Pump::Release() {
  const Lock lock(mutex_);
  ++releases_;
  if (--holds_ > 0) return;
  released_.is_set_ = true;
  released_.changed_.notify_one();
}

void Pump::LeadWhileHeld(const std::stop_token& stop) {
  Lock lock(mutex_);
  const auto is_held = [this] {
    mutex_.AssertHeld();
    return holds_ > 0;
  };
  while (held_.wait(lock.native(), stop, is_held)) {
    StandBy(lock);
    Wait(released_, kNever, lock);
  }
}

// Whoever helped last time will probably come again, and could not if this thread led.
void Pump::StandBy(Lock& lock) {
  constexpr Duration kPatience = std::chrono::microseconds(200);
  while (expects_help_) {
    const uint64_t before = releases_;
    lock.native().unlock();
    std::this_thread::sleep_for(kPatience);
    lock.native().lock();
    if (releases_ != before) continue;
    expects_help_ = holds_ == 0;
    return;
  }
}

}  // namespace qlinear
