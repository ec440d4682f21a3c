#include "client/cpp/job.h"

#include <absl/hash/hash.h>

#include <algorithm>

#include "base/decode_size.h"
#include "client/cpp/join.h"

namespace qlinear {
namespace {

// Large enough that a call's fixed costs vanish, and well under the server's limit.
constexpr int64_t kMaxMessageBytes = 32 * kMiB;
// A long call goes as short ones, so that the network, the server and the device all work at once.
constexpr int64_t kPieceBytes = 256 * kKiB;
// These fill the GPU's widest blocks. Over gRPC, where moving rows takes far longer than
// multiplying them, smaller pieces measure faster.
constexpr int64_t kSharedPieceRows = 128;
constexpr int64_t kPieceRows = 32;
constexpr int kPiecesAtOnce = 8;

absl::Status CheckText(const v1::Call& call, const ClientOptions& options) {
  return Catch([&] {
    CheckToken(options);
    CheckName(ModelOf(call));
    CheckName(call.feed_forward().block());
    for (const std::string& layer : call.gemv().layers()) CheckName(layer);
  });
}

// The server would end the whole stream.
absl::Status CheckSize(const Part& part) {
  constexpr int64_t kFraming = 128;
  const int64_t beside = std::ssize(part.request) + kFraming;
  const int64_t bytes = beside + std::ssize(part.input);
  if (bytes <= kMaxRequestBytes && beside <= kMaxBytesBesideTensors) return absl::OkStatus();
  return absl::ResourceExhaustedError(fmt::format(
      "a call may have {} MiB, of which {} beside its input's data, but this has {} bytes and {}",
      kMaxRequestBytes / kMiB, kMaxBytesBesideTensors / kMiB, bytes, beside));
}

// Only a hint: what it misses costs a call a second trip.
size_t KindOf(const v1::Call& call) {
  const v1::GemvRequest& gemv = call.gemv();
  const v1::FeedForwardRequest& block = call.feed_forward();
  size_t kind = absl::HashOf(ModelOf(call), InputOf(call).dtype(), gemv.output_dtype(),
                             block.block(), block.output_dtype());
  for (const std::string& layer : gemv.layers()) kind = absl::HashOf(kind, layer);
  return kind;
}

Reply JoinShards(std::vector<Reply> parts, v1::Activation activation) {
  const auto failed = std::ranges::find_if_not(parts, &Reply::ok);
  if (failed != parts.end()) return std::move(*failed);
  Reply whole;
  const absl::Status status = Catch([&] { whole = JoinReplies(std::move(parts), activation); });
  return status.ok() ? std::move(whole) : Reply::Failure(status);
}

}  // namespace

void Job::Start(const Fleet& fleet, const v1::Call& call, std::span<const uint8_t> input,
                const Terms& terms, ReplyHandler done) {
  absl::Status status = CheckText(call, fleet.options);
  status.Update(terms.limit.Check(Clock::now()));
  if (!status.ok()) return fleet.dispatcher.Refuse(status, std::move(done));
  const auto job = std::make_shared<Job>(fleet, call, input, std::move(done));
  job->whole_.limit = terms.limit;
  job->whole_.alone = terms.alone;
  if (!terms.is_awaited) job->Own(job->whole_);
  job->Attempt();
}

Job::Job(const Fleet& fleet, const v1::Call& call, std::span<const uint8_t> input,
         ReplyHandler done)
    : fleet_(fleet),
      model_(ModelOf(call)),
      request_(EncodeWithoutData(call)),
      activation_(call.gemv().activation()),
      whole_{.is_gemv = call.has_gemv(),
             .request = request_,
             .input = input,
             .rows = CountRows(call, input),
             .kind = KindOf(call)},
      done_(std::move(done)),
      retry_(fleet.options),
      // Not for experts: each piece would read nearly all of them again.
      is_pipelined_(std::ssize(input) > kPieceBytes && !fleet.options.unary &&
                    call.feed_forward().expert_ids().empty()) {}

void Job::Own(Part& part) const {
  if (part.input_owner != nullptr) return;
  Buffer copy = fleet_.dispatcher.NewBuffer(part.input.size());
  std::ranges::copy(part.input, copy.bytes.data());
  part.input = copy.bytes;
  part.input_owner = std::move(copy.owner);
}

void Job::Attempt() {
  if (const std::optional<uint64_t> fingerprint = fleet_.versions.Wanted(model_)) {
    whole_.fingerprint = *fingerprint;
    return SendRows();
  }
  const Versions::Survey survey = fleet_.versions.StartSurvey(model_);
  AttemptOnce([survey] { return IsReady(survey); }, [survey] { return survey.get(); });
}

// If the outcome is then OK.
void Job::AttemptOnce(std::function<bool()> ready, std::function<absl::Status()> outcome) {
  fleet_.dispatcher.Await(std::move(ready), whole_.limit,
                          [job = shared_from_this(), outcome = std::move(outcome)](Reply& reply) {
                            if (reply.ok()) reply = Reply::Failure(outcome());
                            reply.ok() ? job->Attempt() : job->Conclude(reply);
                          });
}

void Job::SendRows() {
  const int64_t rows = whole_.rows;
  const auto rows_in = [&](int64_t bytes) { return bytes * rows / std::ssize(whole_.input); };
  int64_t piece = rows;
  if (rows > 1) {
    piece = std::clamp<int64_t>(rows_in(kMaxMessageBytes), 1, max_rows_);
    const std::optional<int64_t> shared =
        rows > kMaxDecodeRows ? fleet_.dispatcher.MaxSharedRows(whole_) : std::nullopt;
    piece = std::min(piece, shared.value_or(piece));
    if (is_pipelined_) {
      const int64_t least = shared ? kSharedPieceRows : kPieceRows;
      piece = std::min(piece, std::max<int64_t>(rows_in(kPieceBytes) / least, 1) * least);
    }
  }
  if (piece < rows)
    return SendPieces(
        std::make_shared<SplitCall>(whole_, piece, is_pipelined_ ? kPiecesAtOnce : 1));
  is_pipelined_ = false;
  Scatter(whole_, [job = shared_from_this()](Reply& reply) { job->Conclude(reply); });
}

void Job::SendPieces(const std::shared_ptr<SplitCall>& split) {
  while (std::optional<SplitCall::Piece> piece = split->NextPiece()) {
    Scatter(std::move(piece->part), [job = shared_from_this(), split, first_row = piece->first_row,
                                     request = std::move(piece->request)](Reply& reply) {
      std::optional<Reply> whole = split->Add(first_row, reply);
      whole ? job->Conclude(*whole) : job->SendPieces(split);
    });
  }
}

void Job::Scatter(Part part, ReplyHandler done) {
  Dispatcher& dispatcher = fleet_.dispatcher;
  if (const absl::Status status = CheckSize(part); !status.ok())
    return dispatcher.Refuse(status, std::move(done));
  // Or the dispatcher would copy it, while other threads' calls wait for its lock.
  if (part.rows > kMaxDecodeRows && !dispatcher.IsShared(part.input)) Own(part);
  if (fleet_.shards.size() == 1)
    return dispatcher.Send(fleet_.shards.front(), std::move(part), std::move(done));

  struct Gathering {
    ReplyHandler done;
    std::vector<Reply> parts;  // Only the pump's leader uses them.
  };
  const auto gathering = std::make_shared<Gathering>(Gathering{std::move(done)});
  for (Replicas& shard : fleet_.shards) {
    dispatcher.Send(shard, part, [this, gathering](Reply& reply) {
      gathering->parts.push_back(std::move(reply));
      if (gathering->parts.size() < fleet_.shards.size()) return;
      Reply whole = JoinShards(std::move(gathering->parts), activation_);
      gathering->done(whole);
    });
  }
}

void Job::Conclude(Reply& reply) {
  const uint64_t wanted = whole_.fingerprint;
  const absl::Status status =
      reply.ok() ? fleet_.versions.Confirm(model_, wanted, OriginOf(reply.result).fingerprint())
                 : StatusOf(reply.result);
  if (status.ok()) return done_(reply);

  if (const int64_t allowed = reply.result.max_rows();
      allowed > 0 && allowed < std::min(max_rows_, whole_.rows)) {
    max_rows_ = allowed;
    return Attempt();
  }
  const bool is_stale = absl::IsAborted(status);
  if (is_stale && !reply.has_alternative) fleet_.versions.Doubt(model_, wanted);
  if (const std::optional<Duration> pause =
          retry_.After(status, is_stale || reply.has_alternative)) {
    if (*pause == Duration()) return Attempt();
    return AttemptOnce([at = Clock::now() + *pause] { return Clock::now() >= at; }, absl::OkStatus);
  }
  // The whole call may pass where its pieces did not, and its error speaks of the caller's rows.
  const bool is_refusal = absl::IsResourceExhausted(status) || absl::IsInvalidArgument(status);
  if (is_refusal && std::exchange(is_pipelined_, false)) return Attempt();
  Reply failure = Reply::Failure(retry_.Explain(status));
  done_(failure);
}

}  // namespace qlinear
