#include "server/transport/event_loop.h"

#include <optional>
#include <utility>

#include "proto/wire.h"
#include "server/transport/grpc/rpc.h"

namespace qlinear {
namespace {

using namespace std::chrono_literals;

constexpr double kBusyShare = 0.85;
// Two threads that share one client's calls reach a third each, and make those calls slower.
constexpr double kIdleShare = 0.45;
// Past this, a spinning thread offers its core to others.
constexpr Duration kPoliteAfter = 100us;

// Moving a large message takes a thread for a long time. A second one then stays awake for a while,
// so that decode calls do not wait behind the next.
constexpr size_t kLargeMessage = 192 * kKiB;
constexpr Duration kCoverFor = 20ms;
std::atomic<Time> last_large_message;

thread_local bool in_event_loop = false;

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

// Asking gRPC for events takes a system call, which every call in shared memory would wait for
// twice. So while those are all that come, a thread asks only now and then.
class EventLoop::Pace {
 public:
  bool IsDue(Time now) const {
    return now - last_event_ < 1ms || now - last_shared_call_ > 1ms || now - last_asked_ > 25us;
  }
  void NoteAsked(Time now, bool had_events) {
    last_asked_ = now;
    if (had_events) last_event_ = now;
  }
  void NoteSharedCall(Time now) { last_shared_call_ = now; }

 private:
  Time last_asked_;
  Time last_event_;
  Time last_shared_call_;
};

EventLoop::EventLoop(grpc::CompletionQueue& queue, Engine& engine, shm::Attachments& attachments,
                     EventLoopOptions options)
    : queue_(queue),
      engine_(engine),
      attachments_(attachments),
      options_(options),
      awake_(options.threads) {
  for (int i = 0; i < options.threads; ++i) threads_.emplace_back([this, i] { Run(i > 0); });
}

EventLoop::~EventLoop() {
  queue_.Shutdown();
  threads_.front().join();
  const Lock lock(mutex_);
  needed_.notify_all();
}

bool EventLoop::OwnsThisThread() { return in_event_loop; }

void EventLoop::NoteMessage(size_t bytes) {
  if (bytes >= kLargeMessage) last_large_message = Clock::now();
}

void EventLoop::Run(bool is_helper) {
  in_event_loop = true;
  Load load;
  Pace pace;
  Time last_work;
  bool spare = true;
  while (!shut_down_) {
    const Time begin = Clock::now();
    if ((is_helper ? spare : begin - last_work > options_.spin) && Rest(is_helper)) {
      load = {};
      last_work = Clock::now();
      spare = false;
      continue;
    }

    const bool worked = Turn(begin, pace);
    const Time end = Clock::now();
    if (worked) last_work = end;
    if (end - last_work > kPoliteAfter) std::this_thread::yield();
    if (const std::optional<double> share = load.Add(begin, end, worked)) {
      const bool needs_cover = end - last_large_message.load() < kCoverFor;
      if (*share > kBusyShare || (needs_cover && awake_ == 1)) Recruit();
      spare = *share < kIdleShare && (!needs_cover || awake_ > 2);
    }
  }
}

// Under load, reading what has piled up before replying lets calls share launches and writes.
bool EventLoop::Turn(Time now, Pace& pace) {
  constexpr int kBurst = 32;
  int events = 0;
  if (pace.IsDue(now)) {
    while (events < kBurst && Handle(Immediately())) ++events;
    pace.NoteAsked(now, events > 0);
  }
  if (attachments_.Poll()) {
    pace.NoteSharedCall(now);
    ++events;
  }
  const Rpc::Cork cork;
  return engine_.Poll() || events > 0;
}

// Waits until the thread is needed. The last one awake may not while there is something to poll.
bool EventLoop::Rest(bool is_helper) {
  Lock lock(mutex_);
  if (awake_ == 1 && (engine_.needs_polling() || !attachments_.MaySleep())) return false;
  --awake_;
  if (is_helper) {
    while (!std::exchange(help_wanted_, false) && !shut_down_) needed_.wait(lock.native());
  } else {
    lock.Release();
    Handle(ToWire(Time::max()));
    lock.Take();
  }
  ++awake_;
  return true;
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
  const Lock lock(mutex_);
  help_wanted_ = true;
  needed_.notify_one();
}

}  // namespace qlinear
