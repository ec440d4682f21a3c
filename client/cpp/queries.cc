#include "client/cpp/queries.h"

#include <future>

#include "base/error.h"
#include "client/cpp/join.h"
#include "qlinear/v1/admin.grpc.pb.h"
#include "qlinear/v1/linear.grpc.pb.h"

namespace qlinear {
namespace {

using Channel = std::shared_ptr<grpc::Channel>;

template <typename Items, typename Work>
auto InParallel(Items& items, Work work) {
  using Result = decltype(work(items.front()));
  std::vector<std::future<Result>> running;
  running.reserve(items.size());
  for (auto& item : items) running.push_back(std::async(std::launch::async, work, std::ref(item)));
  std::vector<Result> results(items.size());
  std::ranges::transform(running, results.begin(), [](auto& result) { return result.get(); });
  return results;
}

// An RPC here is a function from a channel and a context to its response.
template <typename Stub, typename Request, typename Response>
auto UnaryRpc(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
              const Request& request) {
  return [method, &request](const Channel& channel, grpc::ClientContext& context) {
    Response response;
    ThrowIfError(OutcomeOf((Stub(channel).*method)(&context, request, &response)));
    return response;
  };
}

}  // namespace

template <typename Work>
auto Queries::UntilAvailable(Work work) {
  for (Backoff backoff;;) {
    decltype(work()) result;
    const absl::Status status = Catch([&] { result = work(); });
    if (status.ok()) return result;
    if (limit_.stop.stop_requested()) Fail(Code::kCancelled, "the call was cancelled");
    if (!absl::IsUnavailable(status)) ThrowIfError(status);
    const bool has_other = has_other_replica_.exchange(false);
    if (!has_other && !options_.retry) ThrowIfError(status);
    const Time retry_at = Clock::now() + (has_other ? Duration() : backoff.Next());
    // Not a plain sleep: gRPC reconnects only while some thread polls.
    void* tag = nullptr;
    bool ok = false;
    grpc::CompletionQueue().AsyncNext(&tag, &ok, ToWire(std::min(limit_.deadline, retry_at)));
    if (Clock::now() >= limit_.deadline) ThrowIfError(DeadlinePassed(status));
  }
}

template <typename Rpc>
auto Queries::Ask(Link& link, Rpc rpc) {
  grpc::ClientContext context;
  PrepareContext(context, options_, limit_.deadline);
  const std::stop_callback cancel(limit_.stop, [&] { context.TryCancel(); });
  return rpc(link.channel, context);
}

// One replica of each. A reply that has begun cannot go on elsewhere, so all start over together.
template <typename Rpc>
auto Queries::AskEachShard(Rpc rpc) {
  return InParallel(shards_, [&](Replicas& replicas) {
    const std::shared_ptr<Link> link = replicas.Pick(Traffic::kBulk);
    try {
      return Ask(*link, rpc);
    } catch (const Error& error) {
      if (error.code() == Code::kUnavailable && replicas.Blame(*link, Traffic::kBulk))
        has_other_replica_ = true;
      throw;
    }
  });
}

template <typename Rpc>
auto Queries::AskEveryServer(Rpc rpc) {
  return InParallel(shards_, [&](Replicas& replicas) {
    const std::vector<std::shared_ptr<Link>> links = replicas.All(Traffic::kBulk);
    return InParallel(links,
                      [&](const std::shared_ptr<Link>& link) {
                        return UntilAvailable([&] { return Ask(*link, rpc); });
                      })
        .front();
  });
}

v1::Tensor Queries::Dequantize(const v1::DequantizeRequest& request) {
  return UntilAvailable([&] {
    WeightRows rows(request.first_row());
    CheckOrigins(AskEachShard([&](const Channel& channel, grpc::ClientContext& context) {
      v1::LinearService::Stub stub(channel);
      const auto reader = stub.Dequantize(&context, request);
      v1::Origin origin;
      for (v1::DequantizeResponse message; reader->Read(&message); origin = message.origin())
        rows.Add(message);
      ThrowIfError(OutcomeOf(reader->Finish()));
      return origin;
    }));
    return std::move(rows).Take();
  });
}

v1::ListLayersResponse Queries::ListLayers(const v1::ListLayersRequest& request) {
  return UntilAvailable([&] {
    return JoinListings(AskEachShard(UnaryRpc(&v1::LinearService::Stub::ListLayers, request)));
  });
}

v1::ListModelsResponse Queries::ListModels() {
  const v1::ListModelsRequest request;
  const auto parts = UntilAvailable(
      [&] { return AskEachShard(UnaryRpc(&v1::AdminService::Stub::ListModels, request)); });
  v1::ListModelsResponse whole = parts.front();
  for (v1::ModelInfo& model : *whole.mutable_models()) {
    for (const v1::ListModelsResponse& part : std::span(parts).subspan(1)) {
      for (const v1::ModelInfo& other : part.models()) {
        if (other.name() == model.name()) model.set_bytes(model.bytes() + other.bytes());
      }
    }
  }
  return whole;
}

v1::ModelInfo Queries::LoadModel(const v1::LoadModelRequest& request) {
  const auto parts = AskEveryServer(UnaryRpc(&v1::AdminService::Stub::LoadModel, request));
  v1::ModelInfo whole = parts.front().model();
  for (const auto& part : std::span(parts).subspan(1))
    whole.set_bytes(whole.bytes() + part.model().bytes());
  return whole;
}

v1::UnloadModelResponse Queries::UnloadModel(const v1::UnloadModelRequest& request) {
  return AskEveryServer(UnaryRpc(&v1::AdminService::Stub::UnloadModel, request)).front();
}

}  // namespace qlinear
