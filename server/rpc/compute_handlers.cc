// Gemv and FeedForward, as unary RPCs and on the Compute stream.
#include <chrono>
#include <mutex>
#include <utility>

#include "server/rpc/handlers.h"
#include "server/rpc/parse.h"
#include "server/rpc/wire_call.h"

namespace qlinear {
namespace {

class UnaryCall final : public WireCall {
 public:
  using WireCall::WireCall;

 private:
  void Reply(absl::Status status, CallReport report) override {
    Encoded reply;
    if (status.ok()) {
      reply = result_.has_gemv() ? EncodeReply(*result_.mutable_gemv())
                                 : EncodeReply(*result_.mutable_feed_forward());
    }
    if (result_.max_rows() > 0)
      rpc_->AddTrailer(kMaxRowsTrailer, std::to_string(result_.max_rows()));
    rpc_->Finish(std::move(status), report, std::move(reply), std::move(charge_));
  }
};

template <auto kMutableRequest>
std::unique_ptr<WireCall> ReadUnaryCall(Rpc& rpc, grpc::ByteBuffer& message) {
  v1::Call request;
  ParseRequest(message, *(request.*kMutableRequest)());
  request.set_fingerprint(rpc.fingerprint());
  return std::make_unique<UnaryCall>(rpc, std::move(request), rpc.deadline());
}

class ComputeHandler final : public Handler {
 public:
  using Handler::Handler;

  void OnMessage(grpc::ByteBuffer& message) override {
    const Time arrived = Clock::now();
    ++open_;
    if (message.Length() <= kMaxInlineParseBytes) return StartCalls(message, arrived, true);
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
  // Past either of these, the stream is not read until replies have left.
  static constexpr size_t kMaxOpenCalls = 1024;
  static constexpr int64_t kMaxOpenBytes = 64 * kMiB;

  class StreamCall final : public WireCall {
   public:
    StreamCall(ComputeHandler& stream, v1::Call request, Time arrived)
        : WireCall(stream.rpc_, std::move(request), stream.deadline_),
          stream_(stream),
          arrived_(arrived) {
      constexpr uint64_t kLongestTimeout = uint64_t{1} << 40;  // Microseconds: 12 days.
      if (const uint64_t timeout = request_.timeout_us();
          timeout > 0 && timeout < kLongestTimeout) {
        deadline = std::min(deadline, arrived + std::chrono::microseconds(timeout));
      }
    }

   private:
    void Reply(absl::Status status, CallReport report) override {
      result_.set_id(request_.id());
      if (!status.ok()) SetStatus(result_, status);
      rpc_->Write(EncodeReply(response_), std::move(charge_),
                  /*more_may_follow=*/stream_.open_ > 1);
      report.rpc = request_.has_feed_forward() ? "Compute.FeedForward" : "Compute.Gemv";
      report.total = Clock::now() - arrived_;
      rpc_->server().metrics.Record(report);
      stream_.Close();
    }

    ComputeHandler& stream_;
    Time arrived_;
  };

  void StartCalls(grpc::ByteBuffer& message, Time arrived, bool then_read) {
    v1::ComputeRequest request;
    absl::Status status = Catch([&] {
      ParseRequest(message, request);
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
      Call* call = WireCall::Admit(std::make_unique<StreamCall>(*this, std::move(wanted), arrived));
      if (call != nullptr) admitted.push_back(call);
    }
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

  void Close() {
    --open_;
    Advance();
  }

  // Calls that are open still get their replies.
  void End(absl::Status status) {
    {
      const std::lock_guard lock(mutex_);
      // A worker can find fault with the last message after the input has ended.
      if (!ending_ || ending_->ok()) ending_ = std::move(status);
    }
    Advance();
  }

  void Advance() {
    const std::lock_guard lock(mutex_);
    if (ending_) {
      if (open_ == 0) rpc_.Finish(*ending_);
    } else if (open_ + rpc_.unsent_messages() < kMaxOpenCalls &&
               rpc_.budget().used() < kMaxOpenBytes && may_read_.exchange(false)) {
      rpc_.Read();
    }
  }

  const Time deadline_ = rpc_.deadline();
  std::atomic<size_t> open_ = 0;  // Calls without a reply, and messages that are being taken apart.
  std::atomic<bool> may_read_ = false;
  std::mutex mutex_;
  std::optional<absl::Status> ending_;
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
