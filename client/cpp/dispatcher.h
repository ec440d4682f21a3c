// Takes parts of calls to replicas, and sees each through to its reply or its limit.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <functional>
#include <map>

#include "base/mutex.h"
#include "client/cpp/pump.h"
#include "client/cpp/route.h"

namespace qlinear {

// Thread-safe. Nothing happens unless someone waits on its pump, or holds it.
class Dispatcher {
 public:
  explicit Dispatcher(const ClientOptions& options);
  // Ends the open calls with CANCELLED.
  ~Dispatcher();

  Pump& pump() { return pump_; }

  // In shared memory, if there is one server and it has room.
  Buffer NewBuffer(size_t bytes);
  bool IsShared(std::span<const uint8_t> bytes);
  // As many rows of that call as shared memory takes at once. Empty where none is in use.
  std::optional<int64_t> MaxSharedRows(Part part);

  // These call `done` once, in a step of the pump.
  //
  // The replicas must outlive the dispatcher.
  void Send(Replicas& replicas, Part part, ReplyHandler done);
  // Ends with an empty reply once `ready`, which it asks every millisecond.
  void Await(std::function<bool()> ready, const Limit& limit, ReplyHandler done);
  void Refuse(const absl::Status& why, ReplyHandler done);

 private:
  struct OpenCall {
    Part part;
    ReplyHandler done;
    std::function<bool()> ready;  // In place of a request.
    Replicas* replicas = nullptr;
    Route* route = nullptr;
    Traffic traffic = Traffic::kDecode;
    Time sent;
  };
  using Calls = absl::flat_hash_map<uint64_t, OpenCall>;

  struct Ended {
    ReplyHandler done;
    Reply reply;
  };

  struct Watch;

  void Step();
  Watch Advance(Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  void Dispatch(uint64_t id, OpenCall& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnArrival(Arrival& arrival, Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CheckTimers(Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void End(Calls::iterator call, Reply reply, Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void GuessReplyWidth(Part& part) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteReplyWidth(const Part& part, int64_t reply_bytes) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Duration spin_;

  Mutex mutex_;
  Depot depot_;  // Under the lock, but for waiting on its queue.
  std::map<const Link*, Route> routes_ ABSL_GUARDED_BY(mutex_);
  Calls calls_ ABSL_GUARDED_BY(mutex_);
  uint64_t next_id_ ABSL_GUARDED_BY(mutex_) = 1;
  // By kind, of those that are wider than their input.
  absl::flat_hash_map<size_t, int64_t> reply_widths_ ABSL_GUARDED_BY(mutex_);
  int64_t calls_since_overlap_ ABSL_GUARDED_BY(mutex_) = 0;
  Time last_activity_ ABSL_GUARDED_BY(mutex_);
  Time next_timer_check_ ABSL_GUARDED_BY(mutex_);
  std::deque<Ended> ended_ ABSL_GUARDED_BY(mutex_);  // Their callbacks are due.
  // One that waits for a call runs steps of its own.
  int running_callbacks_ ABSL_GUARDED_BY(mutex_) = 0;
  Pump::Event* on_closed_ ABSL_GUARDED_BY(mutex_) = nullptr;  // Set once destruction has begun.

  Pump pump_{[this] { Step(); }};
};

}  // namespace qlinear
