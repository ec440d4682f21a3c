#include "client/cpp/survey.h"

#include <set>

#include "proto/wire.h"
#include "qlinear/v1/linear.grpc.pb.h"

namespace qlinear {
namespace {

using namespace std::chrono_literals;

struct Question {
  Sighting sighting;
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientAsyncResponseReader<v1::ListLayersResponse>> reader;
  grpc::Status status;
};

}  // namespace

std::vector<Sighting> SurveyServers(const ClientOptions& options, std::deque<Replicas>& shards,
                                    const std::string& model, const std::stop_token& stop) {
  v1::ListLayersRequest request;
  request.set_model(model);
  request.set_brief(true);
  grpc::CompletionQueue queue;
  std::deque<Question> questions;
  for (size_t shard = 0; shard < shards.size(); ++shard) {
    for (const std::shared_ptr<Link>& link : shards[shard].All()) {
      Question& question = questions.emplace_back(Sighting{shard, link->address});
      PrepareContext(question.context, options, Time::max());
      question.reader = v1::LinearService::Stub(link->channel(Traffic::kDecode))
                            .AsyncListLayers(&question.context, request, &queue);
      question.reader->Finish(&question.sighting.listing, &question.status, &question);
    }
  }
  const auto give_up = [&] {
    for (Question& question : questions) question.context.TryCancel();
  };
  const std::stop_callback on_stop(stop, give_up);

  std::set<size_t> heard;
  Time patience = Clock::now() + 10s;
  for (size_t open = questions.size(); open > 0;) {
    void* tag = nullptr;
    if (bool ok = false; queue.AsyncNext(&tag, &ok, ToWire(patience)) == queue.TIMEOUT) {
      give_up();
      patience = Time::max();
      continue;
    }
    --open;
    auto& [sighting, context, reader, status] = *static_cast<Question*>(tag);
    sighting.status = OutcomeOf(status);
    if (!absl::IsUnavailable(sighting.status)) heard.insert(sighting.shard);
    if (heard.size() == shards.size()) patience = std::min(patience, Clock::now() + 1s);
  }
  std::vector<Sighting> sightings(questions.size());
  std::ranges::transform(questions, sightings.begin(), &Question::sighting);
  return sightings;
}

}  // namespace qlinear
