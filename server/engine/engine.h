// Runs calls on a back end's lanes.
//
// A decode call takes a free lane at once, on the thread that submits it, and that thread polls for
// its end: the kernel takes less time than waking another thread would. When all lanes are busy,
// calls queue, and share the next lane. A quarter of the lanes are express: they go first on the
// device, and are for callers that have only one call open. Long work runs on workers with lanes of
// their own, so it never holds up a decode call.
//
// Under load, one polling thread at a time asks which lanes have finished, because the GPU's driver
// takes a lock anyway. Copying results out and replying go on in parallel.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <array>
#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "base/thread_pool.h"
#include "kernels/backend.h"
#include "server/engine/call.h"
#include "server/engine/early_launch.h"
#include "server/engine/fair_queue.h"
#include "server/engine/flight.h"

namespace qlinear {

struct EngineOptions {
  int lanes = 8;
  int64_t lane_bytes = 6 * kMiB;
  int bulk_lanes = 2;
  int64_t bulk_lane_bytes = 64 * kMiB;
  size_t max_queued_calls = 4096;
  // Device work that takes longer has hung.
  Duration hang_timeout = std::chrono::seconds(20);
  // How long a guess waits for its call. With 0, nothing is launched early.
  Duration early_patience = kEarlyPatience;

  // All are called on any thread.
  std::function<void(EarlyOutcome)> on_early_launch = [](EarlyOutcome) {};
  std::function<void(const PassReport&)> on_pass = [](const PassReport&) {};
  // Called once, when the device has failed for good. Every call fails with UNAVAILABLE from then
  // on.
  std::function<void(const absl::Status&)> on_fault = [](const absl::Status&) {};
};

// Thread-safe. Every call must have finished before the engine is destroyed.
class Engine {
 public:
  Engine(Backend& backend, EngineOptions options);
  ~Engine();

  // Never blocks. Calls that come together may share a lane. If the caller does not promise to
  // poll, workers run them.
  void Submit(std::span<Call* const> calls, bool will_poll);
  // Finishes calls whose device work is done. True if there was anything to do.
  bool Poll();
  // While this is true, some thread must keep calling Poll.
  bool needs_polling() const {
    return early_.needs_polling() || polled_flights_ > 0 || finished_count_ > 0;
  }

  // For device work that is no call. On a worker, `launch` gets an empty bulk lane. `collect` is
  // called once that has finished or failed, and before it is used again.
  void RunInBulk(std::function<void(Lane&)> launch, std::function<void(absl::Status)> collect);

  // Runs device work, and turns what it throws into a status. Notes a fault of the device.
  absl::Status Guard(absl::FunctionRef<void()> work);

  bool faulted() const { return faulted_; }
  int lanes() const { return static_cast<int>(flights_.size()); }
  int lanes_in_use() const;
  int queued_calls() const;

 private:
  friend class EarlyLaunch;
  // Null if no decode lane is free.
  Flight* Lend();
  // It is on the device, with one call or none.
  void TakeBack(Flight& flight);

  bool launches_early() const { return options_.early_patience > Duration(); }
  bool IsBulk(const Call& call) const;
  void SubmitBulk(Call& call);
  void RunNextBulkCall();
  absl::Status RunInPieces(Call& call, Flight& flight);
  void WithBulkFlight(absl::FunctionRef<void(Flight&)> work);

  void Dispatch(Flight& flight, bool will_poll);
  void Watch(Flight& flight);
  Flight* ClaimLanded();
  bool FinishSome();
  bool Advance(Flight& flight);
  bool Refill(Flight& flight) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  FairQueue::Answer Board(Call& call, Flight& flight, Time now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Retire(Segment segment) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::vector<Flight*>& FreeFlights(Priority priority) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return free_[static_cast<size_t>(priority)];
  }

  void Launch(Flight& flight);
  bool Landed(Flight& flight);
  void AwaitLanding(Flight& flight);
  void Collect(Flight& flight);

  EngineOptions options_;
  std::vector<std::unique_ptr<Flight>> flights_;
  std::atomic<bool> faulted_ = false;

  Mutex asking_mutex_;  // Held while the device is asked which flights have landed.
  size_t next_to_ask_ ABSL_GUARDED_BY(asking_mutex_) = 0;
  std::atomic<int> polled_flights_ = 0;
  std::atomic<size_t> finished_count_ = 0;  // Saves spinning threads the lock.

  mutable Mutex mutex_;
  std::array<std::vector<Flight*>, 3> free_ ABSL_GUARDED_BY(mutex_);  // By priority.
  FairQueue decode_queue_ ABSL_GUARDED_BY(mutex_){&Share::decode};
  FairQueue bulk_queue_ ABSL_GUARDED_BY(mutex_){&Share::bulk};
  std::deque<Segment> finished_ ABSL_GUARDED_BY(mutex_);  // Their calls have not been told yet.

  EarlyLaunch early_{*this, options_.early_patience};

  // Last, so that they stop first.
  ThreadPool decode_workers_;
  ThreadPool bulk_workers_;
};

}  // namespace qlinear
