// Runs calls on a back end's lanes.
//
// A decode call takes a free lane at once, on the thread that submits it, and that thread polls for
// its end: the kernel takes less time than waking another thread would. When all lanes are busy,
// calls queue, and share the next lane. Long work runs on workers with
// lanes of their own, so it never holds up a decode call.
//
// Under load, one polling thread at a time asks which lanes have finished, because the GPU's driver
// takes a lock anyway. Copying results out and replying go on in parallel.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "kernels/backend.h"
#include "server/engine/call.h"
#include "server/engine/flight.h"

namespace qlinear {

struct EngineOptions {
  int lanes = 8;
  int64_t lane_bytes = 16 * kMiB;
  int bulk_lanes = 2;
  int64_t bulk_lane_bytes = 64 * kMiB;
  size_t max_queued_calls = 4096;
  // Device work that takes longer has hung.
  Duration hang_timeout = std::chrono::seconds(20);

  // Both are called on any thread.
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
  bool needs_polling() const { return polled_flights_ > 0 || finished_count_ > 0; }

  // Appends rows of a layer's slice to `output`, and calls `done` on a worker. The layer and
  // `output` must last until then.
  void Dequantize(const Layer& layer, int first_row, int rows, FloatType type, std::string& output,
                  std::function<void(absl::Status)> done);

  // Runs other long work on a worker.
  void Offload(std::function<void()> work) { bulk_workers_.Post(std::move(work)); }

  // Runs device work, and turns what it throws into a status. Notes a fault of the device.
  absl::Status Guard(absl::FunctionRef<void()> work);

  bool faulted() const { return faulted_; }
  int lanes() const { return static_cast<int>(flights_.size()); }
  int lanes_in_use() const;
  int queued_calls() const;

 private:
  bool IsBulk(const Call& call) const;
  void SubmitBulk(Call& call);
  absl::Status RunInPieces(Call& call, Flight& flight);
  absl::Status WithBulkFlight(const std::function<absl::Status(Flight&)>& work);

  void Dispatch(Flight& flight, bool will_poll);
  Flight* ClaimLanded();
  bool FinishSome();
  bool Advance(Flight& flight);
  // These need the lock.
  bool Refill(Flight& flight);
  void BoardQueuedCalls(Flight& flight);

  void Launch(Flight& flight);
  bool Landed(Flight& flight);
  void AwaitLanding(Flight& flight);
  void Collect(Flight& flight);

  EngineOptions options_;
  std::vector<std::unique_ptr<Flight>> flights_;
  std::atomic<bool> faulted_ = false;

  std::mutex asking_mutex_;  // Held while the device is asked which flights have landed.
  size_t next_to_ask_ = 0;
  std::atomic<int> polled_flights_ = 0;
  std::atomic<size_t> finished_count_ = 0;  // Saves spinning threads the lock.

  mutable std::mutex mutex_;
  std::vector<Flight*> free_;
  std::vector<Flight*> free_bulk_;
  std::deque<Call*> queue_;
  std::deque<Segment> finished_;  // Their calls have not been told yet.
  size_t queued_bulk_ = 0;

  // Last, so that they stop first.
  ThreadPool decode_workers_;
  ThreadPool bulk_workers_;
};

}  // namespace qlinear
