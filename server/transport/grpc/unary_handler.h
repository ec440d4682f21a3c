#pragma once

#include <memory>

#include "base/thread_pool.h"
#include "server/transport/grpc/parse.h"
#include "server/transport/grpc/rpc.h"

namespace qlinear {

// Runs `work` on one of `workers`. The message stays in the budget until that is over.
inline void PostMessage(Rpc& rpc, ThreadPool& workers, grpc::ByteBuffer& message,
                        std::function<void(grpc::ByteBuffer&)> work) {
  struct Held {
    std::shared_ptr<Rpc> rpc;
    Budget::Charge charge;
    grpc::ByteBuffer message;
  };
  const auto held = std::make_shared<Held>(
      Held{rpc.shared_from_this(), rpc.budget().ReserveMessage(message.Length())});
  held->message.Swap(&message);
  workers.Post(
      [held, work = std::move(work)] { held->rpc->Attempt([&] { work(held->message); }); });
}

// For an RPC that is a function from its request to its response.
template <typename Request, typename Response>
class UnaryHandler final : public Handler {
 public:
  using Respond = Response (*)(Rpc&, const Request&);

  UnaryHandler(Rpc& rpc, Respond respond, ThreadPool* workers)
      : Handler(rpc), respond_(respond), workers_(workers) {}

  void OnMessage(grpc::ByteBuffer& message) override {
    if (workers_ == nullptr) return Reply(message);
    PostMessage(rpc_, *workers_, message, [this](grpc::ByteBuffer& held) { Reply(held); });
  }

 private:
  void Reply(grpc::ByteBuffer& message) {
    if (rpc_.cancelled()) Fail(Code::kCancelled, "the caller has gone");
    Request request;
    ParseRequest(message, request);
    grpc::Slice reply = Encode(respond_(rpc_, request));
    // The event loop's replies are short, and probes must get them under any load.
    Budget::Charge charge =
        workers_ == nullptr ? nullptr : rpc_.budget().ReserveMessage(reply.size());
    rpc_.Finish(absl::OkStatus(), {}, {std::move(reply)}, std::move(charge));
  }

  Respond respond_;
  ThreadPool* workers_;
};

// Without workers, on the event loop's thread.
template <typename Request, typename Response>
std::unique_ptr<Handler> AnswerWith(Rpc& rpc, Response (*respond)(Rpc&, const Request&),
                                    ThreadPool* workers = nullptr) {
  return std::make_unique<UnaryHandler<Request, Response>>(rpc, respond, workers);
}

}  // namespace qlinear
