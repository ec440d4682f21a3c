#include "client/cpp/queries.h"

#include <map>

#include "base/error.h"
#include "client/cpp/in_parallel.h"
#include "client/cpp/join.h"
#include "client/cpp/retry.h"
#include "client/cpp/swap.h"
#include "proto/wire.h"
#include "qlinear/v1/admin.grpc.pb.h"
#include "qlinear/v1/linear.grpc.pb.h"

namespace qlinear {
namespace {

using Channel = std::shared_ptr<grpc::Channel>;

constexpr Duration kListingPatience = std::chrono::seconds(10);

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

v1::Origin OriginOf(const v1::Origin& origin) { return origin; }
v1::Origin OriginOf(const v1::ListLayersResponse& listing) { return listing.origin(); }

// The versions that calls would get, with their bytes on all shards.
void AddPreferredModels(const std::vector<size_t>& shard_of_server, v1::ListModelsResponse& views) {
  const auto version = [](const v1::ModelInfo& model) {
    return Version{model.loaded_at(), model.fingerprint()};
  };
  std::map<std::string, v1::ModelInfo> preferred;
  std::map<std::pair<std::string, uint64_t>, std::map<size_t, int64_t>> bytes_by_shard;
  for (int i = 0; i < views.servers_size(); ++i) {
    for (const v1::ModelInfo& model : views.servers(i).models())
      bytes_by_shard[{model.name(), model.fingerprint()}][shard_of_server[i]] = model.bytes();
  }
  const auto rank = [&](const v1::ModelInfo& model) {
    return std::pair(bytes_by_shard[{model.name(), model.fingerprint()}].size(), version(model));
  };
  for (const v1::ServerModels& view : views.servers()) {
    for (const v1::ModelInfo& model : view.models()) {
      if (v1::ModelInfo& best = preferred[model.name()]; rank(model) > rank(best)) best = model;
    }
  }
  for (auto& [name, model] : preferred) {
    model.clear_bytes();
    for (const auto& [shard, bytes] : bytes_by_shard[{name, model.fingerprint()}])
      model.set_bytes(model.bytes() + bytes);
    *views.add_models() = std::move(model);
  }
}

}  // namespace

void Queries::Pause(Time until) const {
  // Not a plain sleep: gRPC reconnects only while some thread polls.
  void* tag = nullptr;
  bool ok = false;
  grpc::CompletionQueue().AsyncNext(&tag, &ok, ToWire(std::min(limit_.deadline, until)));
}

template <typename Work>
auto Queries::UntilAvailable(Work work) {
  for (Retry retry(options_);;) {
    decltype(work()) result;
    absl::Status status = Catch([&] { result = work(); });
    if (status.ok()) return result;
    if (limit_.stop.stop_requested() || absl::IsDeadlineExceeded(status))
      status = limit_.Check(Time::max());
    const std::optional<Duration> pause = retry.After(status, has_alternative_.exchange(false));
    if (!pause) ThrowIfError(retry.Explain(status));
    Pause(Clock::now() + *pause);
    ThrowIfError(retry.Explain(limit_.Check(Clock::now())));
  }
}

template <typename Rpc>
auto Queries::Ask(Link& link, Rpc rpc, uint64_t fingerprint) {
  grpc::ClientContext context;
  PrepareContext(context, options_, limit_.deadline, fingerprint);
  const std::stop_callback cancel(limit_.stop, [&] { context.TryCancel(); });
  return rpc(link.channel(Traffic::kBulk), context);
}

uint64_t Queries::AwaitVersion(const std::string& model) {
  while (true) {
    if (const std::optional<uint64_t> wanted = versions_.Wanted(model)) return *wanted;
    const Versions::Survey survey = versions_.StartSurvey(model);
    while (!IsReady(survey)) {
      Pause(Clock::now() + std::chrono::milliseconds(1));
      ThrowIfError(limit_.Check(Clock::now()));
    }
    ThrowIfError(survey.get());
  }
}

// One replica of each. A reply that has begun cannot go on elsewhere, so all start over together.
template <typename Rpc>
auto Queries::AskEachShard(const std::string& model, Rpc rpc) {
  CheckName(model);
  const uint64_t wanted = AwaitVersion(model);
  return InParallel(shards_, [&](Replicas& replicas) {
    const std::shared_ptr<Link> link = replicas.Pick(Traffic::kBulk, wanted);
    try {
      auto reply = Ask(*link, rpc, wanted);
      ThrowIfError(versions_.Confirm(model, wanted, OriginOf(reply).fingerprint()));
      return reply;
    } catch (const Error& error) {
      const bool is_stale = error.code() == Code::kAborted;
      const bool has_other = replicas.NoteFailure(*link, error.code(), Traffic::kBulk, wanted);
      if (is_stale && !has_other) versions_.Doubt(model, wanted);
      if (is_stale || has_other) has_alternative_ = true;
      throw;
    }
  });
}

v1::Tensor Queries::Dequantize(const v1::DequantizeRequest& request) {
  CheckName(request.layer());
  return UntilAvailable([&] {
    WeightRows rows(request.first_row());
    CheckOrigins(
        AskEachShard(request.model(), [&](const Channel& channel, grpc::ClientContext& context) {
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
    return JoinListings(
        AskEachShard(request.model(), UnaryRpc(&v1::LinearService::Stub::ListLayers, request)));
  });
}

std::vector<Queries::Server> Queries::EveryServer() {
  std::vector<Server> servers;
  for (size_t shard = 0; shard < shards_.size(); ++shard) {
    shards_[shard].LookUp();
    for (std::shared_ptr<Link>& link : shards_[shard].All())
      servers.push_back({shard, std::move(link)});
  }
  return servers;
}

v1::ListModelsResponse Queries::ListModels() {
  return UntilAvailable([&] {
    const v1::ListModelsRequest request;
    const std::vector<Server> servers = EveryServer();
    const auto answers = InParallel(servers, [&](const Server& server) {
      std::pair<absl::Status, v1::ListModelsResponse> answer;
      answer.first = Catch([&] {
        answer.second = Ask(*server.link, [&](const Channel& channel,
                                              grpc::ClientContext& context) {
          // A frozen replica must not hide the others.
          context.set_deadline(ToWire(std::min(limit_.deadline, Clock::now() + kListingPatience)));
          return UnaryRpc(&v1::AdminService::Stub::ListModels, request)(channel, context);
        });
      });
      return answer;
    });
    v1::ListModelsResponse views;
    std::vector<size_t> shard_of_server;
    std::vector<absl::Status> by_shard(shards_.size(), absl::UnknownError(""));
    for (const auto& [status, listing] : answers) {
      const Server& server = servers[shard_of_server.size()];
      shard_of_server.push_back(server.shard);
      if (!by_shard[server.shard].ok()) by_shard[server.shard] = status;
      v1::ServerModels& view = *views.add_servers();
      view.set_address(ValidUtf8(server.link->address));
      view.set_failure(ValidUtf8(MessageOf(status)));
      *view.mutable_models() = listing.models();
    }
    for (const absl::Status& status : by_shard) ThrowIfError(status);
    AddPreferredModels(shard_of_server, views);
    return views;
  });
}

v1::ModelInfo Queries::LoadModel(const v1::LoadModelRequest& request) {
  for (const std::string& text : {request.name(), request.path(), request.layers(),
                                  request.quantize(), request.keep_dense()}) {
    CheckName(text);
  }
  std::vector<Server> servers;
  const std::vector<v1::ModelInfo> parts = UntilAvailable([&] {
    servers = EveryServer();
    if (servers.size() == 1) {
      const auto load = UnaryRpc(&v1::AdminService::Stub::LoadModel, request);
      return std::vector{Ask(*servers.front().link, load).model()};
    }
    std::vector<std::shared_ptr<Link>> links(servers.size());
    std::ranges::transform(servers, links.begin(), &Server::link);
    return SwapOnAll(options_, links, request, limit_);
  });
  v1::ModelInfo whole = parts.front();
  for (size_t i = 1; i < parts.size(); ++i) {
    if (servers[i].shard != servers[i - 1].shard) whole.set_bytes(whole.bytes() + parts[i].bytes());
  }
  versions_.Forget(whole.name());
  return whole;
}

v1::UnloadModelResponse Queries::UnloadModel(const v1::UnloadModelRequest& request) {
  CheckName(request.name());
  const std::vector<Server> servers = EveryServer();
  const std::vector<absl::Status> outcomes = InParallel(servers, [&](const Server& server) {
    return Catch([&] {
      UntilAvailable([&] {
        return Ask(*server.link, UnaryRpc(&v1::AdminService::Stub::UnloadModel, request));
      });
    });
  });
  // A replica that has restarted may be without it already.
  for (const absl::Status& status : outcomes) {
    if (!absl::IsNotFound(status) || std::ranges::all_of(outcomes, absl::IsNotFound))
      ThrowIfError(status);
  }
  return {};
}

}  // namespace qlinear
