#include "server/rpc/event_loop.h"

#include <optional>
#include <utility>

#include "proto/wire.h"

namespace qlinear {
namespace {

using namespace std::chrono_literals;

constexpr double kBusyShare = 0.85;
constexpr double kIdleShare = 0.3;
// Past this, a spinning thread offers its core to others.
constexpr Duration kPoliteAfter = 100us;

thread_local Engine::Poller* this_poller = nullptr;

// The share of a thread's time that goes into work.
class Load {
 public:
  // Gives the share once in each window.
  std::optional<double> Add(Time begin, Time end, bool worked) {
    if (worked) working_ += end - begin;
    if (end - start_ < 1ms) return std::nullopt;
    return InSeconds(std::exchange(working_, {})) / InSeconds(end - std::exchange(start_, end));
  }

 private:
  Time start_ = Clock::now();
  Duration working_{};
};

}  // namespace

EventLoop::EventLoop(grpc::CompletionQueue& queue, Engine& engine, EventLoopOptions options)
    : queue_(queue), engine_(engine), options_(options) {
  for (int i = 0; i < options.threads; ++i) threads_.emplace_back([this, i] { Run(i > 0); });
}

EventLoop::~EventLoop() {
  queue_.Shutdown();
  threads_.front().join();
  const std::lock_guard lock(mutex_);
  needed_.notify_all();
}

Engine::Poller* EventLoop::ThisPoller() { return this_poller; }

void EventLoop::Run(bool is_helper) {
  Engine::Poller poller;
  this_poller = &poller;
  Load load;
  Time last_work;
  bool leaving = is_helper;
  while (!shut_down_) {
    const Time begin = Clock::now();
    if (!poller.busy() && (is_helper ? leaving : begin - last_work > options_.spin)) {
      if (is_helper) {
        Park();
      } else {
        Handle(ToWire(Time::max()));
      }
      load = {};
      last_work = Clock::now();
      leaving = false;
      continue;
    }

    bool worked = engine_.Poll(poller);
    if (!leaving) worked |= Handle(Immediately());
    const Time end = Clock::now();
    if (worked) last_work = end;
    if (end - last_work > kPoliteAfter) std::this_thread::yield();
    if (const std::optional<double> share = load.Add(begin, end, worked)) {
      if (*share > kBusyShare) Recruit();
      leaving = is_helper && *share < kIdleShare;
    }
  }
  this_poller = nullptr;
}

bool EventLoop::Handle(gpr_timespec deadline) {
  void* tag = nullptr;
  bool ok = false;
  const auto outcome = queue_.AsyncNext(&tag, &ok, deadline);
  if (outcome == grpc::CompletionQueue::SHUTDOWN) shut_down_ = true;
  if (outcome != grpc::CompletionQueue::GOT_EVENT) return false;
  Tag::Complete(tag, ok);
  return true;
}

void EventLoop::Recruit() {
  const std::lock_guard lock(mutex_);
  help_wanted_ = true;
  needed_.notify_one();
}

void EventLoop::Park() {
  std::unique_lock lock(mutex_);
  needed_.wait(lock, [&] { return std::exchange(help_wanted_, false) || shut_down_; });
}

}  // namespace qlinear
