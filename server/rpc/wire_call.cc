#include "server/rpc/wire_call.h"

#include "server/rpc/event_loop.h"
#include "server/rpc/validation.h"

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

WireCall::WireCall(Rpc& rpc, v1::Call request, Time expiry)
    : rpc_(rpc.shared_from_this()), request_(std::move(request)) {
  deadline = expiry;
}

Call* WireCall::Admit(std::unique_ptr<WireCall> call) {
  absl::Status status = Catch([&] { call->Prepare(call->rpc_->server()); });
  if (status.ok()) return call.release();
  call.release()->Finish(std::move(status));
  return nullptr;
}

void WireCall::Prepare(const Context& server) {
  ThrowIfError(server.Readiness());
  // A call of the largest size must still fit beside others.
  PrepareCall(request_, server.registry, server.budget.limit() / 4, *this, result_);
  rpc_->CheckJoins(*model);
  // A request can hold far more than its input: names, unknown fields, and room for a field that
  // came twice.
  const int64_t bytes = static_cast<int64_t>(request_.SpaceUsedLong() + EchoedBytes()) +
                        rows * operation.reply_bytes();
  const bool is_decode = bytes <= kMiB && rows <= kMaxDecodeRows;
  charge_ = rpc_->budget().Reserve(bytes, is_decode ? Share::kAll : Share::kThreeQuarters);
}

void WireCall::Submit(const Rpc& rpc, std::span<Call* const> admitted) {
  rpc.server().engine.Submit(admitted, /*will_poll=*/EventLoop::OwnsThisThread());
}

void WireCall::Finish(absl::Status status) {
  const std::unique_ptr<WireCall> self(this);
  CallReport report{.code = status.code(), .on_device = on_device};
  if (model != nullptr) report.model = model->name();
  if (started != Time()) report.queued = started - submitted;
  Reply(std::move(status), report);
  model.reset();  // Before the RPC, whose end lets the server go.
}

void OneCallHandler::OnMessage(grpc::ByteBuffer& message) {
  if (message.Length() <= kMaxInlineParseBytes) return Start(message);
  OffloadMessage(rpc_, message, [this](grpc::ByteBuffer& large) { Start(large); });
}

void OneCallHandler::Start(grpc::ByteBuffer& message) {
  if (Call* call = WireCall::Admit(read_(rpc_, message))) WireCall::Submit(rpc_, {&call, 1});
}

}  // namespace qlinear
