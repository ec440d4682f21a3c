#include "client/cpp/compute.h"

#include <algorithm>

#include "base/error.h"
#include "client/cpp/join.h"

namespace qlinear {
namespace {

constexpr int64_t kMaxDecodeRows = 16;
// Large enough that a call's fixed costs vanish, and well under the server's limit.
constexpr int64_t kMaxMessageBytes = 32 * kMiB;

// A long call goes as short ones, so that the network, the server and the device all work at once.
// Not for experts: each piece would read nearly all of them again.
SplitCall::Plan PlanPipeline(const v1::Call& call) {
  constexpr int64_t kPieceBytes = 256 * kKiB;
  constexpr int kPiecesAtOnce = 8;
  const int64_t rows = CountRows(call);
  const auto bytes = std::ssize(InputOf(call).data());
  if (bytes <= kPieceBytes || !call.feed_forward().expert_ids().empty()) return {rows};
  const int64_t steps = kPieceBytes * rows / bytes / kMaxDecodeRows;
  return {std::max<int64_t>(steps, 2) * kMaxDecodeRows, kPiecesAtOnce};
}

bool AsksForFewerRows(const v1::Result& result, int64_t rows) {
  return result.max_rows() > 0 && result.max_rows() < rows;
}

}  // namespace

// One call on its way to all shards.
struct Compute::Gathering {
  v1::Call call;
  Dispatcher::Plan plan;
  ResultHandler done;
  std::vector<v1::Result> parts;
  Backoff backoff;
  absl::Status mismatch;
};

void Compute::Start(v1::Call& call, bool lasts, const Limit& limit, ResultHandler done) {
  const SplitCall::Plan plan = PlanPipeline(call);
  if (options_.unary || plan.rows_per_piece >= CountRows(call))
    return Send(call, limit, std::move(done));
  const auto whole =
      lasts ? std::shared_ptr<v1::Call>(&call, [](v1::Call*) {}) : std::make_shared<v1::Call>(call);
  SendPieces(std::make_shared<SplitCall>(whole, plan), limit, [=, this](v1::Result& result) {
    // The whole call may pass where its pieces did not, and its error speaks of the caller's rows.
    const int code = result.code();
    const bool is_final = code == grpc::OK || code == grpc::CANCELLED ||
                          code == grpc::DEADLINE_EXCEEDED || code == grpc::UNAVAILABLE;
    is_final ? done(result) : Send(*whole, limit, done);
  });
}

void Compute::Send(v1::Call& call, const Limit& limit, ResultHandler done) {
  const int64_t rows = CountRows(call);
  const auto bytes = std::ssize(InputOf(call).data());
  const int64_t max_rows = bytes <= kMaxMessageBytes
                               ? kMaxRows
                               : std::clamp<int64_t>(kMaxMessageBytes * rows / bytes, 1, kMaxRows);
  if (rows > max_rows && bytes > 0) {
    return SendWithinLimit(std::make_shared<v1::Call>(call), max_rows, limit, done);
  }

  const bool is_bulk = rows > kMaxDecodeRows || bytes > kMiB;
  const Dispatcher::Plan plan{&shards_.front(), is_bulk ? Traffic::kBulk : Traffic::kDecode, limit};
  if (shards_.size() > 1)
    return Scatter(std::make_shared<Gathering>(Gathering{call, plan, std::move(done)}));
  const bool is_gemv = call.has_gemv();
  dispatcher_.Start(
      call, plan,
      [=, this, done = std::move(done)](v1::Result& result, const grpc::Slice& request) {
        if (!AsksForFewerRows(result, rows)) return done(result);
        SendWithinLimit(std::make_shared<v1::Call>(dispatcher_.Restore(request, is_gemv)),
                        result.max_rows(), limit, done);
      });
}

void Compute::SendWithinLimit(const std::shared_ptr<v1::Call>& call, int64_t max_rows,
                              const Limit& limit, const ResultHandler& done) {
  SendPieces(std::make_shared<SplitCall>(call, SplitCall::Plan{max_rows}), limit,
             [=, this](v1::Result& result) {
               // The model was replaced, and no result may mix two.
               result.code() == grpc::ABORTED ? SendWithinLimit(call, max_rows, limit, done)
                                              : done(result);
             });
}

void Compute::SendPieces(const std::shared_ptr<SplitCall>& split, const Limit& limit,
                         const ResultHandler& done) {
  while (std::optional<SplitCall::Piece> piece = split->NextPiece()) {
    Send(piece->call, limit, [=, this, first_row = piece->first_row](v1::Result& result) {
      split->AddResult(first_row, result) ? done(split->result()) : SendPieces(split, limit, done);
    });
  }
}

void Compute::Scatter(const std::shared_ptr<Gathering>& gathering) {
  gathering->parts.clear();
  Dispatcher::Plan plan = gathering->plan;
  for (Replicas& shard : shards_) {
    plan.replicas = &shard;
    dispatcher_.Start(gathering->call, plan,
                      [this, gathering](v1::Result& part, const grpc::Slice& /*request*/) {
                        gathering->parts.push_back(std::move(part));
                        if (gathering->parts.size() == shards_.size()) Gather(gathering);
                      });
  }
}

void Compute::Gather(const std::shared_ptr<Gathering>& gathering) {
  auto& [call, plan, done, parts, backoff, mismatch] = *gathering;
  for (v1::Result& part : parts) {
    if (AsksForFewerRows(part, CountRows(call))) {
      return SendWithinLimit(std::make_shared<v1::Call>(std::move(call)), part.max_rows(),
                             plan.limit, done);
    }
    if (part.code() == grpc::DEADLINE_EXCEEDED && !mismatch.ok())
      SetStatus(part, DeadlinePassed(mismatch));
    if (part.code() != grpc::OK) return done(part);
  }

  v1::Result whole;
  const absl::Status status = Catch([&] {
    whole = JoinResults(std::move(gathering->parts), gathering->call.gemv().activation());
  });
  if (absl::IsUnavailable(status) && options_.retry) {
    mismatch = status;
    plan.delay = backoff.Next();
    return Scatter(gathering);
  }
  if (!status.ok()) SetStatus(whole, status);
  done(whole);
}

}  // namespace qlinear
