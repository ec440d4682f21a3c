#include "server/rpc/rpc_server.h"

#include <grpcpp/resource_quota.h>
#include <grpcpp/server_builder.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <utility>

#include "server/rpc/handlers.h"

namespace qlinear {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxOpenRpcs = 8192;
constexpr int kMaxRpcsPerConnection = 1024;
// How many new RPCs can be matched before a thread has looked at any of them.
constexpr int kAcceptors = 16;

constexpr auto kMethods = std::to_array<Method>({
    {kGemvPath, "Gemv", Role::kUser, HandleGemv},
    {kFeedForwardPath, "FeedForward", Role::kUser, HandleFeedForward},
    {kComputePath, "Compute", Role::kUser, HandleCompute, /*is_pipeline=*/true},
    {"/qlinear.v1.LinearService/Dequantize", "Dequantize", Role::kUser, HandleDequantize},
    {"/qlinear.v1.LinearService/ListLayers", "ListLayers", Role::kUser, HandleListLayers},
    {"/qlinear.v1.AdminService/LoadModel", "LoadModel", Role::kAdmin, HandleLoadModel},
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

// gRPC would unlink the socket of a running server, and take its place.
bool SomeoneListensAt(const std::string& socket_path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  socket_path.copy(address.sun_path, sizeof(address.sun_path) - 1);
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const bool answered = connect(probe, reinterpret_cast<sockaddr*>(&address), sizeof(address)) == 0;
  close(probe);
  return answered;
}

void Configure(grpc::ServerBuilder& builder, int64_t max_bytes_in_flight) {
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  // gRPC checks that size only once it holds the whole message, and has inflated it.
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(max_bytes_in_flight + 4 * kMaxRequestBytes));
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxRpcsPerConnection);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, 15 * 60'000);
  // Finds clients that have vanished, and lets clients do the same.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
  for (const auto& [name, value] : kTransportArguments) builder.AddChannelArgument(name, value);
}

}  // namespace

RpcServer::RpcServer(const Context& context, Address address, EventLoopOptions loop)
    : context_(context), address_(std::move(address)) {
  if (address_.is_unix() && SomeoneListensAt(address_.socket_path)) address_.FailToListen();
  grpc::ServerBuilder builder;
  Configure(builder, context.budget.LimitFor(0));
  int port = 0;
  builder.AddListeningPort(address_.ToString(), context.access.Credentials(), &port);
  builder.RegisterAsyncGenericService(&service_);
  queue_ = builder.AddCompletionQueue();
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) address_.FailToListen();
  address_.port = port;
  for (int i = 0; i < kAcceptors; ++i) Accept();
  loop_.emplace(*queue_, context.engine, loop);
}

RpcServer::~RpcServer() {
  Drain(Clock::now());
  std::unique_lock lock(mutex_);
  forgotten_.wait(lock, [&] { return alive_ == 0; });
}

void RpcServer::Accept() {
  {
    const std::lock_guard lock(mutex_);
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
  const auto* method = std::ranges::find(kMethods, rpc.path(), &Method::path);
  if (method == kMethods.end()) Fail(Code::kUnimplemented, "no method {}", Quoted(rpc.path()));
  rpc.Start(*method);
  {
    const std::lock_guard lock(mutex_);
    if (open_.size() >= kMaxOpenRpcs) {
      Fail(Code::kResourceExhausted, "the server is at its limit of {} open RPCs", kMaxOpenRpcs);
    }
    open_[&rpc] = rpc.weak_from_this();
  }
  rpc.Read();
  if (context_.stopping()) rpc.OnPhaseChange();  // It may just have missed the announcement.
}

void RpcServer::Forget(Rpc* rpc) {
  std::unique_lock lock(mutex_);
  open_.erase(rpc);
  lock.unlock();
  delete rpc;
  lock.lock();
  if (--alive_ == 0) forgotten_.notify_all();
}

std::vector<std::shared_ptr<Rpc>> RpcServer::OpenRpcs() const {
  std::vector<std::shared_ptr<Rpc>> rpcs;
  const std::lock_guard lock(mutex_);
  for (const auto& [address, weak] : open_) {
    if (std::shared_ptr<Rpc> rpc = weak.lock()) rpcs.push_back(std::move(rpc));
  }
  return rpcs;
}

int64_t RpcServer::open_rpcs() const {
  const std::lock_guard lock(mutex_);
  return std::ssize(open_);
}

void RpcServer::AnnouncePhase() {
  for (const auto& rpc : OpenRpcs()) rpc->OnPhaseChange();
}

void RpcServer::Review(Time stalled) {
  for (const auto& rpc : OpenRpcs()) rpc->Review(stalled);
}

void RpcServer::Drain(Time deadline) {
  // gRPC also waits for each idle client to acknowledge the end, which some take their time over.
  const std::jthread hang_up([&](const std::stop_token& stop) {
    const auto pause = [&] { std::this_thread::sleep_for(10ms); };
    while (open_rpcs() > 0 && !stop.stop_requested()) pause();
    const Time last_replies_read = Clock::now() + 500ms;
    while (Clock::now() < last_replies_read && !stop.stop_requested()) pause();
    if (!stop.stop_requested()) grpc_server_cancel_all_calls(server_->c_server());
  });
  server_->Shutdown(ToWire(deadline));
}

}  // namespace qlinear
