#pragma once

#include <memory>

#include "base/thread_pool.h"
#include "server/rpc/parse.h"
#include "server/rpc/rpc.h"

namespace qlinear {

// For an RPC that is a function from its request to its response.
template <typename Request, typename Response>
class UnaryHandler final : public Handler {
 public:
  using Respond = Response (*)(Rpc&, const Request&);

  UnaryHandler(Rpc& rpc, Respond respond, ThreadPool* workers)
      : Handler(rpc), respond_(respond), workers_(workers) {}

  void OnMessage(grpc::ByteBuffer& message) override {
    ParseRequest(message, request_);
    if (workers_ == nullptr) return Reply();
    workers_->Post([this, rpc = rpc_.shared_from_this()] { rpc->Attempt([&] { Reply(); }); });
  }

 private:
  void Reply() {
    if (rpc_.cancelled()) Fail(Code::kCancelled, "the caller has gone");
    grpc::Slice reply = Encode(respond_(rpc_, request_));
    // Short replies are left out, so that probes are answered under any load.
    Budget::Charge charge =
        workers_ == nullptr ? nullptr : rpc_.budget().Reserve(static_cast<int64_t>(reply.size()));
    rpc_.Finish(absl::OkStatus(), {}, {std::move(reply)}, std::move(charge));
  }

  Respond respond_;
  ThreadPool* workers_;
  Request request_;
};

// Without workers, on the event loop's thread.
template <typename Request, typename Response>
std::unique_ptr<Handler> AnswerWith(Rpc& rpc, Response (*respond)(Rpc&, const Request&),
                                    ThreadPool* workers = nullptr) {
  return std::make_unique<UnaryHandler<Request, Response>>(rpc, respond, workers);
}

}  // namespace qlinear
