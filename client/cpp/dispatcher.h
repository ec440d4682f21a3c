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
  // Large messages have a connection of their own, so that decode calls never wait behind them.
  const std::shared_ptr<grpc::Channel>& bulk_channel() const { return links_[1].channel; }

  // Sets the call's id and timeout.
  void Start(v1::Call& call, const Limit& limit, bool is_bulk, Done done);
  v1::Call Restore(const grpc::Slice& request, bool is_gemv) const;

 private:
  struct Link {
    explicit Link(const ClientOptions& options) : channel(Connect(options)), stub(channel) {}

    std::shared_ptr<grpc::Channel> channel;
    grpc::GenericStub stub;
    std::shared_ptr<ComputeStream> stream;  // Null until it is needed, and after it has ended.
  };

  struct OpenCall {
    grpc::Slice request;
    bool is_gemv = false;
    Link* link = nullptr;
    Limit limit;
    Done done;
    std::optional<Time> retry_at;  // Set between attempts.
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
  std::array<Link, 2> links_;
  std::atomic<uint64_t> next_id_ = 1;
  std::atomic<Time> last_activity_;

  std::mutex mutex_;
  absl::flat_hash_map<uint64_t, OpenCall> calls_;
  std::deque<Ended> ended_;  // Their callbacks are due.
  int exchanges_ = 0;        // Those that gRPC has not finished.
  Time next_timer_check_;
  Pump::Event* on_closed_ = nullptr;  // Set once destruction has begun.

  Pump pump_{[this] { Step(); }};
};

}  // namespace qlinear
