#include "client/cpp/compute.h"

#include <algorithm>

#include "base/error.h"
#include "client/cpp/join.h"

namespace qlinear {
namespace {

constexpr int64_t kMaxDecodeRows = 16;
// Large enough that a piece's fixed costs vanish, and well under the server's limit.
constexpr int64_t kMaxPieceBytes = 32 * kMiB;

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

void Compute::Start(v1::Call& call, const Limit& limit, ResultHandler done) {
  const int64_t rows = CountRows(call);
  const auto bytes = std::ssize(InputOf(call).data());
  const int64_t max_rows = bytes <= kMaxPieceBytes
                               ? kMaxRows
                               : std::clamp<int64_t>(kMaxPieceBytes * rows / bytes, 1, kMaxRows);
  if (rows > max_rows && bytes > 0) {
    return Continue(std::make_shared<SplitCall>(call, max_rows), limit, std::move(done));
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
        Continue(
            std::make_shared<SplitCall>(dispatcher_.Restore(request, is_gemv), result.max_rows()),
            limit, done);
      });
}

void Compute::Continue(const std::shared_ptr<SplitCall>& split, const Limit& limit,
                       ResultHandler done) {
  if (split->finished()) return done(split->result());
  v1::Call piece = split->NextPiece();
  Start(piece, limit, [=, this, done = std::move(done)](v1::Result& result) {
    split->AddResult(result);
    Continue(split, limit, done);
  });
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
      return Continue(std::make_shared<SplitCall>(std::move(call), part.max_rows()), plan.limit,
                      done);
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
