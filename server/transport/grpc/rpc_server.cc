#include "server/transport/grpc/rpc_server.h"

#include <grpcpp/resource_quota.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <array>
#include <utility>

#include "server/transport/grpc/handlers.h"

namespace qlinear {
namespace {

using namespace std::chrono_literals;

constexpr Duration kGuestTimeout = 5s;
constexpr int kMaxRpcsPerConnection = 1024;
// How many new RPCs can be matched before a thread has looked at any of them.
constexpr int kAcceptors = 16;

constexpr auto kMethods = std::to_array<Method>({
    {kGemvPath, "Gemv", Role::kUser, HandleGemv},
    {kFeedForwardPath, "FeedForward", Role::kUser, HandleFeedForward},
    {kComputePath, "Compute", Role::kUser, HandleCompute, /*is_pipeline=*/true},
    {kAttachPath, "", Role::kUser, HandleAttach},
    {"/qlinear.v1.LinearService/Dequantize", "Dequantize", Role::kUser, HandleDequantize},
    {"/qlinear.v1.LinearService/ListLayers", "ListLayers", Role::kUser, HandleListLayers},
    {"/qlinear.v1.AdminService/LoadModel", "LoadModel", Role::kAdmin, HandleLoadModel},
    {"/qlinear.v1.AdminService/SwapModel", "SwapModel", Role::kAdmin, HandleSwapModel},
    {"/qlinear.v1.AdminService/UnloadModel", "UnloadModel", Role::kAdmin, HandleUnloadModel},
    {"/qlinear.v1.AdminService/ListModels", "ListModels", Role::kAdmin, HandleListModels},
    {"/inference.GRPCInferenceService/ModelInfer", "ModelInfer", Role::kUser, HandleModelInfer},
    {"/inference.GRPCInferenceService/ModelReady", "ModelReady", Role::kUser, HandleModelReady},
    {"/inference.GRPCInferenceService/ModelMetadata", "ModelMetadata", Role::kUser,
     HandleModelMetadata},
    {"/inference.GRPCInferenceService/ModelConfig", "ModelConfig", Role::kUser, HandleModelConfig},
    {"/inference.GRPCInferenceService/RepositoryIndex", "RepositoryIndex", Role::kUser,
     HandleRepositoryIndex},
    {"/inference.GRPCInferenceService/ServerMetadata", "ServerMetadata", Role::kUser,
     HandleServerMetadata},
    {"/inference.GRPCInferenceService/ServerLive", "", Role::kAnyone, HandleServerLive},
    {"/inference.GRPCInferenceService/ServerReady", "", Role::kAnyone, HandleServerReady},
    {"/grpc.health.v1.Health/Check", "", Role::kAnyone, HandleHealthCheck},
    {"/grpc.health.v1.Health/Watch", "", Role::kAnyone, HandleHealthWatch},
    {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", "", Role::kUser,
     HandleReflection},
    {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "", Role::kUser,
     HandleReflection},
});

void Configure(grpc::ServerBuilder& builder, int64_t max_bytes_in_flight) {
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  // gRPC checks that size only once it holds the whole message, and has inflated it.
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(max_bytes_in_flight + 4 * kMaxRequestBytes));
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxRpcsPerConnection);
  // From 1,000 unmatched RPCs on, gRPC would refuse new ones at random, whoever sends them.
  for (const char* name :
       {GRPC_ARG_SERVER_MAX_PENDING_REQUESTS, GRPC_ARG_SERVER_MAX_PENDING_REQUESTS_HARD_LIMIT}) {
    builder.AddChannelArgument(name, 16 * kMaxRpcsPerConnection);
  }
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 15 * 60'000);
  // Finds clients that have vanished, and lets clients do the same.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
  for (const auto& [name, value] : kTransportArguments) builder.AddChannelArgument(name, value);
}

}  // namespace

RpcServer::RpcServer(const Context& context, ListenerOptions listener, EventLoopOptions loop)
    : context_(context), listener_(std::move(listener)) {
  grpc::ServerBuilder builder;
  Configure(builder, context.budget.limit());
  const Tls* tls = context.access.tls();
  const std::shared_ptr acceptor = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      tls != nullptr ? tls->Credentials() : grpc::InsecureServerCredentials());
  builder.RegisterAsyncGenericService(&service_);
  queue_ = builder.AddCompletionQueue();
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) Fail(Code::kInternal, "gRPC did not start");
  for (int i = 0; i < kAcceptors; ++i) Accept();
  loop_.emplace(*queue_, context.engine, context.attachments, loop);
  listener_.Start([acceptor](Descriptor socket) {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
    connection.fd = socket.Release();
    acceptor->HandleNewConnection(&connection);
  });
}

RpcServer::~RpcServer() {
  Drain(Clock::now());
  Lock lock(mutex_);
  while (alive_ > 0) forgotten_.wait(lock.native());
}

void RpcServer::Accept() {
  {
    const Lock lock(mutex_);
    ++alive_;
  }
  const std::shared_ptr<Rpc> next(new Rpc(context_), [this](Rpc* rpc) { Forget(rpc); });
  next->Accept(service_, *queue_, [this](Rpc& rpc, bool arrived) {
    if (!arrived) return;
    rpc.Attempt([&] { Start(rpc); });
    Accept();
  });
}

void RpcServer::Start(Rpc& rpc) {
  const Role role = context_.access.RoleOf(rpc.caller());
  const auto* method = std::ranges::find(kMethods, rpc.path(), &Method::path);
  const bool is_probe = method != kMethods.end() && method->role == Role::kAnyone;
  const absl::Status started = Catch([&] {
    if (method == kMethods.end()) Fail(Code::kUnimplemented, "no method {}", Quoted(rpc.path()));
    rpc.Start(*method, role);
  });

  const bool is_known = role >= Role::kUser && !(is_probe && context_.access.is_open());
  if (is_known) Vouch(rpc);
  if (!is_known || !open_.AddMember(rpc)) {
    if (const std::shared_ptr<Rpc> displaced = open_.AddGuest(rpc)) Expel(*displaced);
    if (is_known && !is_probe) {
      Fail(Code::kResourceExhausted, "the server is at its limit of {} open RPCs",
           OpenRpcs::kMaxMembers);
    }
  }
  if (role == Role::kBanned) return Expel(rpc);
  ThrowIfError(started);
  rpc.Read();
  if (context_.stopping()) rpc.OnPhaseChange();  // It may just have missed the announcement.
}

// The connection is trusted for as long as this RPC's token and certificate are.
void RpcServer::Vouch(const Rpc& rpc) {
  listener_.connections().Vouch(rpc.peer(), rpc.arrived(), [&] {
    return [this, authorization = std::string(rpc.caller().authorization),
            certificate = std::string(rpc.caller().certificate),
            chain = std::string(rpc.caller().chain)] {
      switch (context_.access.RoleOf({authorization, certificate, chain})) {
        case Role::kBanned: return Standing::kBanned;
        case Role::kAnyone: return Standing::kStranger;
        default: return Standing::kTrusted;
      }
    };
  });
}

// With its connection, because a cancelled RPC lives on while the client does not read.
void RpcServer::Expel(Rpc& guest) {
  listener_.connections().HangUpOnStranger(guest.peer(), guest.arrived());
  guest.Cancel();
}

void RpcServer::Forget(Rpc* rpc) {
  open_.Remove(rpc);
  delete rpc;
  const Lock lock(mutex_);
  if (--alive_ == 0) forgotten_.notify_all();
}

void RpcServer::AnnouncePhase() {
  for (const auto& rpc : open_.Members()) rpc->OnPhaseChange();
  for (const auto& rpc : open_.Guests()) rpc->OnPhaseChange();
}

void RpcServer::Review(Time stalled) {
  for (const auto& rpc : open_.Members()) {
    const Role role = context_.access.RoleOf(rpc->caller());
    if (role >= Role::kUser) Vouch(*rpc);  // A proxy's connection carries many tokens.
    rpc->Review(role, stalled);
  }
  const Time too_old = Clock::now() - kGuestTimeout;
  for (const auto& rpc : open_.Guests()) {
    const Role role = context_.access.RoleOf(rpc->caller());
    if (role == Role::kBanned || rpc->AwaitsRequestSince(too_old)) Expel(*rpc);
    rpc->Review(role, too_old);
  }
}

void RpcServer::Drain(Time deadline) {
  listener_.Stop();
  // gRPC also waits for guests, and for each idle client to acknowledge the end.
  const std::jthread hang_up([&](const std::stop_token& stop) {
    const auto pause = [&] { std::this_thread::sleep_for(10ms); };
    while (open_rpcs() > 0 && Clock::now() < deadline && !stop.stop_requested()) pause();
    const Time last_replies_read = Clock::now() + 500ms;
    while (Clock::now() < last_replies_read && !stop.stop_requested()) pause();
    if (!stop.stop_requested()) listener_.connections().HangUpOnAll();
  });
  server_->Shutdown(ToWire(deadline));
}

}  // namespace qlinear
