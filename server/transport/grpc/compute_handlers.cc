// Gemv and FeedForward, as unary RPCs and on the Compute stream.
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <utility>

#include "base/mutex.h"
#include "server/transport/grpc/handlers.h"
#include "server/transport/grpc/parse.h"
#include "server/transport/grpc/wire_call.h"

namespace qlinear {
namespace {

class UnaryCall final : public WireCall {
 public:
  using WireCall::WireCall;

 private:
  void Reply(absl::Status status, CallReport report) override {
    Encoded reply;
    if (status.ok()) {
      reply = result().has_gemv() ? EncodeReply(*result().mutable_gemv())
                                  : EncodeReply(*result().mutable_feed_forward());
    }
    if (result().max_rows() > 0)
      rpc_->AddTrailer(kMaxRowsTrailer, std::to_string(result().max_rows()));
    rpc_->Finish(std::move(status), report, std::move(reply), std::move(charge_));
  }
};

template <auto kMutableRequest>
std::unique_ptr<WireCall> ReadUnaryCall(Rpc& rpc, grpc::ByteBuffer& message) {
  v1::Call request;
  ParseRequest(message, *(request.*kMutableRequest)());
  request.set_fingerprint(rpc.fingerprint());
  return std::make_unique<UnaryCall>(rpc, std::move(request), Clock::now(), rpc.deadline());
}

class ComputeHandler final : public Handler {
 public:
  using Handler::Handler;

  void OnMessage(grpc::ByteBuffer& message) override {
    const Time arrived = Clock::now();
    ++open_;
    if (message.Length() <= kMaxDecodeBytes) return StartCalls(message, arrived, true);
    OffloadMessage(rpc_, message,
                   [=, this](grpc::ByteBuffer& large) { StartCalls(large, arrived, false); });
    ReadOn();
  }

  void OnInputEnd() override { End(absl::OkStatus()); }
  void OnWritten() override { Advance(); }
  void OnPhaseChange() override {
    if (rpc_.server().stopping()) End(rpc_.server().Readiness());
  }

 private:
  // Past this, the stream is not read until replies have left.
  static constexpr int64_t kMaxOpenBytes = 64 * kMiB;

  class StreamCall final : public WireCall {
   public:
    StreamCall(ComputeHandler& stream, v1::Call request, Time arrived)
        : WireCall(stream.rpc_, std::move(request), arrived, stream.deadline_), stream_(stream) {}

    uint64_t id() const { return request().id(); }
    void Cancel() { cancelled_ = true; }
    bool Cancelled() const override { return cancelled_ || WireCall::Cancelled(); }

   private:
    void Reply(absl::Status /*status*/, CallReport report) override {
      result().set_id(id());
      rpc_->Write(EncodeReply(response_), std::move(charge_),
                  /*more_may_follow=*/stream_.open_ > 1);
      Record(report);
      stream_.Close(*this);
    }

    ComputeHandler& stream_;
    std::atomic<bool> cancelled_ = false;
  };

  void StartCalls(grpc::ByteBuffer& message, Time arrived, bool then_read) {
    v1::ComputeRequest request;
    absl::Status status = Catch([&] {
      ParseRequest(message, request);
      Require(static_cast<size_t>(request.cancelled_ids_size()) <= kMaxCallsPerStream,
              "expected up to {} cancelled_ids, found {}", kMaxCallsPerStream,
              request.cancelled_ids_size());
      if (request.calls_size() <= kMaxCallsPerMessage) return;
      Fail(Code::kResourceExhausted, "the limit is {} calls in a message, found {}",
           kMaxCallsPerMessage, request.calls_size());
    });
    if (!status.ok()) {
      request.Clear();
      End(std::move(status));
    }
    const bool alone = open_ == 1 && request.calls_size() == 1 && request.calls(0).alone();
    // Another thread can take the next message apart meanwhile.
    if (request.calls_size() > 1 && std::exchange(then_read, false)) ReadOn();
    open_ += request.calls_size();
    absl::InlinedVector<Call*, 16> admitted;
    for (v1::Call& wanted : *request.mutable_calls()) {
      if (Call* call = WireCall::Admit(Open(wanted, arrived))) admitted.push_back(call);
    }
    if (!request.cancelled_ids().empty()) Cancel(*request.mutable_cancelled_ids());
    WireCall::Submit(rpc_, admitted);
    // Only now: the device works while gRPC gets ready for the next message. That costs a window
    // update unless a reply has just carried one, so a call that is alone leaves it to its reply.
    if (then_read) may_read_ = true;
    if (--open_ == 0 || !alone) Advance();
  }

  void ReadOn() {
    may_read_ = true;
    Advance();
  }

  std::unique_ptr<StreamCall> Open(v1::Call& wanted, Time arrived) {
    auto call = std::make_unique<StreamCall>(*this, std::move(wanted), arrived);
    const Lock lock(mutex_);
    calls_.insert(call.get());
    return call;
  }

  void Cancel(google::protobuf::RepeatedField<uint64_t>& ids) {
    std::ranges::sort(ids);
    const Lock lock(mutex_);
    for (StreamCall* call : calls_) {
      if (std::ranges::binary_search(ids, call->id())) call->Cancel();
    }
  }

  void Close(StreamCall& call) {
    {
      const Lock lock(mutex_);
      calls_.erase(&call);
    }
    --open_;
    Advance();
  }

  // Calls that are open still get their replies.
  void End(absl::Status status) {
    {
      const Lock lock(mutex_);
      // A worker can find fault with the last message after the input has ended.
      if (!ending_ || ending_->ok()) ending_ = std::move(status);
    }
    Advance();
  }

  void Advance() {
    const Lock lock(mutex_);
    if (ending_) {
      if (open_ == 0) rpc_.Finish(*ending_);
    } else if (open_ + rpc_.unsent_messages() < kMaxCallsPerStream &&
               rpc_.budget().used() < kMaxOpenBytes && may_read_.exchange(false)) {
      rpc_.Read();
    }
  }

  const Time deadline_ = rpc_.deadline();
  std::atomic<size_t> open_ = 0;  // Calls without a reply, and messages that are being taken apart.
  std::atomic<bool> may_read_ = false;
  Mutex mutex_;
  absl::flat_hash_set<StreamCall*> calls_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> ending_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Handler> HandleGemv(Rpc& rpc) {
  return std::make_unique<OneCallHandler>(rpc, ReadUnaryCall<&v1::Call::mutable_gemv>);
}

std::unique_ptr<Handler> HandleFeedForward(Rpc& rpc) {
  return std::make_unique<OneCallHandler>(rpc, ReadUnaryCall<&v1::Call::mutable_feed_forward>);
}

std::unique_ptr<Handler> HandleCompute(Rpc& rpc) { return std::make_unique<ComputeHandler>(rpc); }

}  // namespace qlinear
