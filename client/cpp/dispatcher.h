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
  // Called once, in a step of the pump. `request` can be read again with `Restore`.
  using Done = std::function<void(v1::Result& result, const grpc::Slice& request)>;

  explicit Dispatcher(const ClientOptions& options);
  // Ends the open calls with CANCELLED.
  ~Dispatcher();

  Pump& pump() { return pump_; }

  struct Plan {
    Replicas* replicas = nullptr;  // They must outlive the dispatcher.
    Traffic traffic = Traffic::kDecode;
    Limit limit;
    Duration delay{};  // Before the first attempt.
  };

  // Sets the call's id and timeout, and takes back `alone` where other calls may follow.
  void Start(v1::Call& call, const Plan& plan, Done done);
  v1::Call Restore(const grpc::Slice& request, bool is_gemv) const;

 private:
  struct OpenCall {
    grpc::Slice request;
    bool is_gemv = false;
    Plan plan;
    Done done;
    std::shared_ptr<Link> link;  // Null between attempts.
    Time retry_at;
    Backoff backoff;
    absl::Status last_failure;
    std::weak_ptr<UnaryExchange> unary;
  };

  struct Ended {
    OpenCall call;
    v1::Result result;
  };

  void Step();
  // These need the lock.
  void Send(uint64_t id, OpenCall& call);
  void OnResult(uint64_t id, v1::Result& result);
  void OnStreamEnd(Link& link, const absl::Status& status);
  void FailCall(uint64_t id, const absl::Status& status);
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
  std::deque<Ended> ended_;  // Their callbacks are due.
  int exchanges_ = 0;        // Those that gRPC has not finished.
  Time next_timer_check_;
  Pump::Event* on_closed_ = nullptr;  // Set once destruction has begun.

  Pump pump_{[this] { Step(); }};
};

}  // namespace qlinear
