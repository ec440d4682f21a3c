#include "server/transport/grpc/wire_call.h"

#include "server/transport/event_loop.h"

namespace qlinear {

void OffloadMessage(Rpc& rpc, grpc::ByteBuffer& message,
                    std::function<void(grpc::ByteBuffer&)> work) {
  auto waiting = std::make_shared<std::pair<grpc::ByteBuffer, Budget::Charge>>();
  waiting->second = rpc.budget().Record(static_cast<int64_t>(message.Length()));
  waiting->first.Swap(&message);
  rpc.Offload([waiting, work = std::move(work)] {
    waiting->second.reset();
    work(waiting->first);
  });
}

WireCall::WireCall(Rpc& rpc, v1::Call request, Time arrived, Time expiry)
    : ServedCall({rpc.server(), rpc.account()->share, rpc.budget(), rpc.joins_shards()}, arrived),
      rpc_(rpc.shared_from_this()),
      request_(std::move(request)) {
  deadline = expiry;
}

// A request can hold far more than its input: names, unknown fields, and room for a field that came
// twice.
int64_t WireCall::HeldBytes() const {
  return static_cast<int64_t>(request_.SpaceUsedLong()) + rows * operation.reply_bytes();
}

void WireCall::PlaceOutputs() {
  for (v1::Tensor* output : OutputsOf(result_))
    outputs.push_back(Allocate(*output, rows * operation.output_bytes(outputs.size())));
}

void WireCall::Submit(const Rpc& rpc, std::span<Call* const> admitted) {
  rpc.server().engine.Submit(admitted, /*will_poll=*/EventLoop::OwnsThisThread());
}

void OneCallHandler::OnMessage(grpc::ByteBuffer& message) {
  if (message.Length() <= kMaxDecodeBytes) return Start(message);
  OffloadMessage(rpc_, message, [this](grpc::ByteBuffer& large) { Start(large); });
}

void OneCallHandler::Start(grpc::ByteBuffer& message) {
  if (Call* call = WireCall::Admit(read_(rpc_, message))) WireCall::Submit(rpc_, {&call, 1});
}

}  // namespace qlinear
