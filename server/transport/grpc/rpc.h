// One incoming RPC, of any method. `Rpc` moves its bytes, and a `Handler` gives them meaning.
//
// All methods go through gRPC's generic service, so each one gets the same checks of access, limits
// and readiness, before a byte of its request is read.
#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/mutex.h"
#include "proto/wire.h"
#include "server/transport/grpc/context.h"

namespace qlinear {

class Rpc;

// Its methods can run at the same time, on any threads. What they throw ends the RPC.
class Handler {
 public:
  explicit Handler(Rpc& rpc) : rpc_(rpc) {}
  virtual ~Handler() = default;

  // The first message is read unasked, and each further one after Rpc::Read.
  virtual void OnMessage(grpc::ByteBuffer& message) = 0;
  // Instead of a message: the client has sent its last, or has gone.
  virtual void OnInputEnd() { Fail(Code::kInvalidArgument, "expected a request, found none"); }
  // Some messages have left, or never will.
  virtual void OnWritten() {}
  virtual void OnPhaseChange() {}
  // The RPC has just been ended, because its caller may no longer make it.
  virtual void OnRevoked() {}

 protected:
  Rpc& rpc_;
};

struct Method {
  std::string_view path;
  std::string_view label;  // In metrics. Empty leaves it out of them.
  Role role = Role::kUser;
  std::unique_ptr<Handler> (*new_handler)(Rpc&) = nullptr;
  // Its duration says nothing, and its messages can be joined.
  bool is_pipeline = false;
};

// Thread-safe. It lives while it has an operation pending, or someone holds it.
class Rpc : public std::enable_shared_from_this<Rpc> {
 public:
  // While a thread has one, its messages that more may follow wait, and then leave in one write.
  class Cork {
   public:
    Cork() { current_ = this; }
    Cork(const Cork&) = delete;
    ~Cork();

   private:
    friend class Rpc;
    static inline thread_local Cork* current_ = nullptr;
    std::vector<std::shared_ptr<Rpc>> waiting_;
  };

  explicit Rpc(const Context& server) : server_(server) {}

  // For handlers.

  const Context& server() const { return server_; }
  bool cancelled() const { return cancelled_; }
  Time deadline() const { return FromWire(call_.deadline()); }
  bool joins_shards() const { return joins_shards_; }
  // What the caller's header asks for, or 0.
  uint64_t fingerprint() const;
  // Its connection's. The budget is its own part of that.
  const std::shared_ptr<Account>& account() const { return account_; }
  Budget& budget() { return *budget_; }
  size_t unsent_messages() const { return unsent_; }

  // One at a time.
  void Read();
  // Queues a message, and keeps the charge until it has left. Without one, its size is recorded.
  void Write(Encoded message, Budget::Charge charge = {}, bool more_may_follow = false);
  // Ends the RPC once all messages have left, `last` among them. Only the first call counts.
  void Finish(absl::Status status, CallReport report = {}, Encoded last = {},
              Budget::Charge charge = {});
  // Before Finish.
  void AddTrailer(const std::string& key, const std::string& value);

  // Runs a handler's `work`. What it throws ends the RPC.
  void Attempt(absl::FunctionRef<void()> work);
  // The same, away from the event loop.
  void Offload(std::function<void()> work);

  // For the server.

  // Waits for the next RPC to arrive. `on_arrival` gets false if the server has shut down.
  void Accept(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue,
              std::function<void(Rpc&, bool)> on_arrival);
  const std::string& path() const { return call_.method(); }
  // As Address writes it.
  const std::string& peer() const { return peer_; }
  const Caller& caller() const { return caller_; }
  // Throws if a caller of that role may not use the method now.
  void Start(const Method& method, Role role);
  // The rest only once Start is over.
  void OnPhaseChange();
  // Ends the RPC if the role is no longer enough, or if a write has waited since before `stalled`.
  void Review(Role role, Time stalled);
  Time arrived() const { return arrived_; }
  bool AwaitsRequestSince(Time time) const { return !has_request_ && arrived_ < time; }
  void Cancel() { call_.TryCancel(); }

 private:
  std::string_view Header(const char* name) const;
  void IdentifyCaller();
  void Enqueue(Encoded message, Budget::Charge charge) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Flush() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnRead(bool ok);
  void OnWritten(bool ok);

  const Context& server_;
  grpc::GenericServerContext call_;
  grpc::GenericServerAsyncReaderWriter stream_{&call_};
  const Method* method_ = nullptr;
  Time arrived_;
  Caller caller_;
  std::string peer_;
  bool joins_shards_ = false;
  std::atomic<bool> has_request_ = false;
  std::shared_ptr<Account> account_;
  std::optional<Budget> budget_;
  std::atomic<bool> cancelled_ = false;
  std::atomic<size_t> unsent_ = 0;
  grpc::ByteBuffer incoming_;

  Mutex mutex_;
  Outbox outbox_ ABSL_GUARDED_BY(mutex_);
  std::deque<Budget::Charge> charges_ ABSL_GUARDED_BY(mutex_);  // One for each unsent message.
  int in_write_ ABSL_GUARDED_BY(mutex_) = 0;                    // How many of those gRPC has.
  std::optional<Time> writing_since_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> status_ ABSL_GUARDED_BY(mutex_);
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;  // Nothing more can be sent.

  std::optional<Tag> arrival_tag_;
  Tag read_tag_{[this](bool ok) { OnRead(ok); }};
  Tag write_tag_{[this](bool ok) { OnWritten(ok); }};
  Tag done_tag_{[this](bool) { cancelled_ = call_.IsCancelled(); }};
  std::unique_ptr<Handler> handler_;
};

}  // namespace qlinear
