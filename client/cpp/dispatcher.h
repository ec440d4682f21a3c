// Sees Gemv and FeedForward calls through to their results: deadlines, retries and reconnection.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

#include "client/cpp/connection.h"
#include "client/cpp/exchanges.h"
#include "client/cpp/pump.h"
#include "client/cpp/replicas.h"

namespace qlinear {

// Thread-safe. Nothing happens unless someone waits on its pump, or holds it.
class Dispatcher {
 public:
  explicit Dispatcher(const ClientOptions& options);
  // Ends the open calls with CANCELLED.
  ~Dispatcher();

  Pump& pump() { return pump_; }

  struct Plan {
    Replicas* replicas = nullptr;  // They must outlive the dispatcher.
    Traffic traffic = Traffic::kDecode;
    Limit limit;
  };

  // These call `done` once, in a step of the pump.
  //
  // Sets the call's id and timeout, and takes back `alone` where other calls may follow.
  void Start(v1::Call& call, const Plan& plan, ResultHandler done);
  // Ends with an empty result once `ready`, which it asks every millisecond.
  void Await(std::function<bool()> ready, const Limit& limit, absl::Status last_failure,
             ResultHandler done);
  void Refuse(const absl::Status& why, ResultHandler done);

 private:
  struct OpenCall {
    grpc::Slice request;
    bool is_gemv = false;
    uint64_t fingerprint = 0;
    std::function<bool()> ready;  // In place of a request.
    Plan plan;
    ResultHandler done;
    std::shared_ptr<Link> link;  // Null between attempts.
    Time retry_at;
    Backoff backoff;
    absl::Status last_failure;
    std::weak_ptr<UnaryExchange> unary;
  };

  struct Ended {
    ResultHandler done;
    v1::Result result;
  };

  void Step();
  void RunCallbacks(std::unique_lock<std::mutex>& lock);
  // These need the lock.
  void Send(uint64_t id, OpenCall& call);
  void OnResult(uint64_t id, v1::Result& result);
  void OnStreamEnd(Link& link, const absl::Status& status);
  void EndCall(uint64_t id, const absl::Status& status);
  void CheckTimers(Time now);

  const ClientOptions& options_;
  const Duration spin_;
  grpc::CompletionQueue queue_;

  std::atomic<uint64_t> next_id_ = 1;
  std::atomic<Time> last_activity_;
  std::atomic<int64_t> calls_since_overlap_ = 0;

  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, OpenCall> calls_;
  std::vector<std::shared_ptr<Link>> streaming_;
  std::deque<Ended> ended_;    // Their callbacks are due.
  int running_callbacks_ = 0;  // One that waits for a call runs steps of its own.
  int exchanges_ = 0;          // Those that gRPC has not finished.
  Time next_timer_check_;
  Pump::Event* on_closed_ = nullptr;  // Set once destruction has begun.

  Pump pump_{[this] { Step(); }};
};

}  // namespace qlinear
