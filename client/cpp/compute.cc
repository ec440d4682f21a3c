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

absl::Status CheckText(const v1::Call& call, const ClientOptions& options) {
  return Catch([&] {
    CheckToken(options);
    CheckName(ModelOf(call));
    CheckName(call.feed_forward().block());
    for (const std::string& layer : call.gemv().layers()) CheckName(layer);
  });
}

v1::Result JoinShards(std::vector<v1::Result> parts, v1::Activation activation) {
  const auto failed = std::ranges::find_if(parts, &v1::Result::code);
  if (failed != parts.end()) return std::move(*failed);
  v1::Result whole;
  const absl::Status status = Catch([&] { whole = JoinResults(std::move(parts), activation); });
  if (!status.ok()) SetStatus(whole, status);
  return whole;
}

}  // namespace

struct Compute::Job {
  Call call;
  Limit limit;
  ResultHandler done;
  Backoff backoff;
  absl::Status last_failure;
};

void Compute::Start(Call call, const Limit& limit, ResultHandler done) {
  if (const absl::Status status = CheckText(*call, options_); !status.ok())
    return dispatcher_.Refuse(status, std::move(done));
  Attempt(std::make_shared<Job>(Job{std::move(call), limit, std::move(done)}));
}

void Compute::Attempt(const std::shared_ptr<Job>& job) {
  const std::string& model = ModelOf(*job->call);
  if (const std::optional<uint64_t> fingerprint = versions_.Wanted(model)) {
    job->call->set_fingerprint(*fingerprint);
    return SendPipelined(job->call, job->limit,
                         [this, job](v1::Result& result) { Conclude(job, result); });
  }
  const Versions::Survey survey = versions_.StartSurvey(model);
  dispatcher_.Await([survey] { return IsReady(survey); }, job->limit, job->last_failure,
                    [=, this](v1::Result& result) {
                      if (result.code() == grpc::OK) SetStatus(result, survey.get());
                      result.code() == grpc::OK ? Attempt(job) : Conclude(job, result);
                    });
}

void Compute::Conclude(const std::shared_ptr<Job>& job, v1::Result& result) {
  const std::string& model = ModelOf(*job->call);
  const uint64_t wanted = job->call->fingerprint();
  if (result.code() == grpc::OK) {
    const absl::Status status = versions_.Confirm(model, wanted, OriginOf(result).fingerprint());
    if (!status.ok()) SetStatus(result, status);
  }
  if (result.code() == grpc::DEADLINE_EXCEEDED && !job->last_failure.ok())
    SetStatus(result, DeadlinePassed(job->last_failure));
  const bool is_stale = result.code() == grpc::ABORTED;
  const bool awaits_server = result.code() == grpc::UNAVAILABLE && options_.retry;
  if (!is_stale && !awaits_server) return job->done(result);

  if (is_stale) versions_.Doubt(model, wanted);
  job->last_failure = absl::UnavailableError(result.message());
  dispatcher_.Await([at = Clock::now() + job->backoff.Next()] { return Clock::now() >= at; },
                    job->limit, job->last_failure,
                    [this, job](v1::Result& waited) {
                      waited.code() == grpc::OK ? Attempt(job) : job->done(waited);
                    });
}

void Compute::SendPipelined(const Call& call, const Limit& limit, ResultHandler done) {
  const SplitCall::Plan plan = PlanPipeline(*call);
  if (options_.unary || plan.rows_per_piece >= CountRows(*call))
    return Send(call, limit, std::move(done));
  SendPieces(std::make_shared<SplitCall>(call, plan), limit, [=, this](v1::Result& result) {
    // The whole call may pass where its pieces did not, and its error speaks of the caller's rows.
    const int code = result.code();
    const bool is_final = code == grpc::OK || code == grpc::CANCELLED ||
                          code == grpc::DEADLINE_EXCEEDED || code == grpc::UNAVAILABLE;
    is_final ? done(result) : Send(call, limit, done);
  });
}

void Compute::Send(const Call& call, const Limit& limit, ResultHandler done) {
  const int64_t rows = CountRows(*call);
  const auto bytes = std::ssize(InputOf(*call).data());
  const int64_t max_rows = bytes <= kMaxMessageBytes
                               ? kMaxRows
                               : std::clamp<int64_t>(kMaxMessageBytes * rows / bytes, 1, kMaxRows);
  if (rows > max_rows && bytes > 0)
    return SendPieces(std::make_shared<SplitCall>(call, SplitCall::Plan{max_rows}), limit, done);

  const bool is_bulk = rows > kMaxDecodeRows || bytes > kMiB;
  Scatter(*call, {.traffic = is_bulk ? Traffic::kBulk : Traffic::kDecode, .limit = limit},
          [=, this, done = std::move(done)](v1::Result& result) {
            const int64_t allowed = result.max_rows();
            if (allowed <= 0 || allowed >= rows) return done(result);
            SendPieces(std::make_shared<SplitCall>(call, SplitCall::Plan{allowed}), limit, done);
          });
}

void Compute::SendPieces(const std::shared_ptr<SplitCall>& split, const Limit& limit,
                         const ResultHandler& done) {
  while (std::optional<SplitCall::Piece> piece = split->NextPiece()) {
    Send(std::make_shared<v1::Call>(std::move(piece->call)), limit,
         [=, this, first_row = piece->first_row](v1::Result& result) {
           split->AddResult(first_row, result) ? done(split->result())
                                               : SendPieces(split, limit, done);
         });
  }
}

void Compute::Scatter(v1::Call& call, Dispatcher::Plan plan, ResultHandler done) {
  if (shards_.size() == 1) {
    plan.replicas = &shards_.front();
    return dispatcher_.Start(call, plan, std::move(done));
  }
  const auto parts = std::make_shared<std::vector<v1::Result>>();
  const auto gather = [=, this, activation = call.gemv().activation()](v1::Result& part) {
    parts->push_back(std::move(part));
    if (parts->size() < shards_.size()) return;
    v1::Result whole = JoinShards(std::move(*parts), activation);
    done(whole);
  };
  for (Replicas& shard : shards_) {
    plan.replicas = &shard;
    dispatcher_.Start(call, plan, gather);
  }
}

}  // namespace qlinear
