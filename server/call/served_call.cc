#include "server/call/served_call.h"

#include <algorithm>

#include "proto/messages.h"
#include "server/ops/ops.h"

namespace qlinear {

void CheckJoins(const Model& model, bool joins_shards) {
  const auto [index, count] = model.shard();
  if (count == 1 || joins_shards) return;
  Fail(Code::kFailedPrecondition,
       "this server is shard {} of {}: give a qlinear client the addresses of all of them", index,
       count);
}

Call* ServedCall::Admit(std::unique_ptr<ServedCall> call) {
  absl::Status status = Catch([&] { call->Prepare(); });
  if (status.ok()) return call.release();
  call.release()->Finish(std::move(status));
  return nullptr;
}

void ServedCall::Prepare() {
  const std::span<const uint8_t> data = Read();
  ThrowIfError(source_.service.Readiness());
  const v1::Call& wanted = request();
  Require(wanted.has_gemv() || wanted.has_feed_forward(),
          "expected a gemv or a feed_forward, found neither");
  model = source_.service.registry.Get(ModelOf(wanted), wanted.fingerprint());
  if (wanted.has_gemv()) {
    PrepareGemv(wanted.gemv(), data, *this, *result().mutable_gemv());
  } else {
    PrepareFeedForward(wanted.feed_forward(), data, *this, *result().mutable_feed_forward());
  }
  CheckRows();
  CheckJoins(*model, source_.joins_shards);

  constexpr uint64_t kLongestTimeout = uint64_t{1} << 40;  // Microseconds: 12 days.
  if (const uint64_t timeout = wanted.timeout_us(); timeout > 0 && timeout < kLongestTimeout)
    deadline = std::min(deadline, arrived_ + std::chrono::microseconds(timeout));
  share = &source_.share;
  if (const int64_t bytes = HeldBytes(); bytes > 0) {
    charge_ = source_.budget.Reserve(
        bytes, IsDecodeSize(rows, bytes) ? Portion::kAll : Portion::kThreeQuarters);
  }
  PlaceOutputs();
}

void ServedCall::CheckRows() {
  // A call of the largest size must still fit beside others.
  const int64_t max_bytes = source_.service.budget.limit() / 4;
  const int64_t reply_bytes = operation.reply_bytes();
  const int64_t max_rows =
      std::min({int64_t{kMaxRows}, kMaxReplyBytes / std::max<int64_t>(reply_bytes, 1),
                max_bytes / (operation.input_bytes() + reply_bytes)});
  if (rows <= max_rows) return;
  result().set_max_rows(max_rows);
  Fail(Code::kResourceExhausted, "the limit is {} rows for a reply of {} bytes a row, found {}",
       max_rows, reply_bytes, rows);
}

void ServedCall::Finish(absl::Status status) {
  const std::unique_ptr<ServedCall> self(this);
  CallReport report{.code = status.code(), .on_device = on_device, .client = share};
  if (model != nullptr) report.model = model->name();
  if (started != Time()) report.queued = started - submitted;
  if (!status.ok()) SetStatus(result(), status);
  Reply(std::move(status), report);
  // Before the subclass lets go of its source, whose end lets the server go.
  charge_.reset();
  model.reset();
}

void ServedCall::Record(CallReport report) const {
  report.rpc = request().has_feed_forward() ? "Compute.FeedForward" : "Compute.Gemv";
  report.total = Clock::now() - arrived_;
  source_.service.metrics.Record(report);
}

}  // namespace qlinear
