#include "client/cpp/swap.h"

#include <deque>

#include "base/error.h"
#include "client/cpp/in_parallel.h"
#include "qlinear/v1/admin.grpc.pb.h"

namespace qlinear {
namespace {

using namespace std::chrono_literals;

// One server's SwapModel stream. It has no deadline, so that an undo is never too late.
class Participant {
 public:
  Participant(const ClientOptions& options, const Link& link) : address_(link.address) {
    PrepareContext(context_, options, Time::max());
    context_.set_initial_metadata_corked(true);  // Or this would wait for the connection.
    stream_ = v1::AdminService::Stub(link.channel(Traffic::kBulk)).SwapModel(&context_);
  }

  const std::string& address() const { return address_; }
  const v1::ModelInfo& model() const { return response_.model(); }
  void Cancel() { context_.TryCancel(); }

  // Without a request, it ends the stream, and the server lets go of the model's name.
  absl::Status Step(const std::optional<v1::SwapModelRequest>& request) {
    if (ended_) return absl::OkStatus();
    if (request && stream_->Write(*request) && stream_->Read(&response_)) return absl::OkStatus();
    if (!request) stream_->WritesDone();
    ended_ = true;
    const absl::Status status = OutcomeOf(stream_->Finish());
    return {status.code(), fmt::format("{}: {}", address_, MessageOf(status))};
  }

 private:
  std::string address_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::SwapModelRequest, v1::SwapModelResponse>> stream_;
  v1::SwapModelResponse response_;
  bool ended_ = false;
};

// Returns the first failure. The servers that have not answered by the limit are cut off.
absl::Status StepAll(std::deque<Participant>& all, const std::optional<v1::SwapModelRequest>& step,
                     const Limit& limit) {
  const std::vector<absl::Status> outcomes = InParallel(all, [&](Participant& participant) {
    auto outcome = std::async(std::launch::async, [&] { return participant.Step(step); });
    while (outcome.wait_for(10ms) != std::future_status::ready) {
      if (Clock::now() < limit.deadline && !limit.stop.stop_requested()) continue;
      participant.Cancel();
      if (limit.stop.stop_requested()) return absl::CancelledError("the call was cancelled");
      return absl::DeadlineExceededError(participant.address() + " did not answer in time");
    }
    return outcome.get();
  });
  const auto failed = std::ranges::find_if_not(outcomes, &absl::Status::ok);
  return failed == outcomes.end() ? absl::OkStatus() : *failed;
}

absl::Status ExpectOneVersion(const std::deque<Participant>& all) {
  for (const Participant& participant : all) {
    if (participant.model().fingerprint() == all.front().model().fingerprint()) continue;
    return absl::FailedPreconditionError(fmt::format("{} and {} have different files at that path",
                                                     all.front().address(), participant.address()));
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<v1::ModelInfo> SwapOnAll(const ClientOptions& options,
                                     const std::vector<std::shared_ptr<Link>>& servers,
                                     const v1::LoadModelRequest& request, const Limit& limit) {
  std::deque<Participant> all;
  for (const std::shared_ptr<Link>& link : servers) all.emplace_back(options, *link);
  // The steps after the load are quick, and must not stop half way for the caller's limit.
  const auto quickly = [] { return Limit{Clock::now() + 10s}; };

  v1::SwapModelRequest step;
  *step.mutable_load() = request;
  absl::Status status = StepAll(all, step, limit);
  if (status.ok()) status = ExpectOneVersion(all);
  if (status.ok()) {
    step.set_commit(true);
    status = StepAll(all, step, quickly());
    step.set_undo(true);
    if (!status.ok()) StepAll(all, step, quickly()).IgnoreError();
  }
  StepAll(all, std::nullopt, quickly()).IgnoreError();
  ThrowIfError(status);

  std::vector<v1::ModelInfo> models(all.size());
  std::ranges::transform(all, models.begin(), &Participant::model);
  return models;
}

}  // namespace qlinear
