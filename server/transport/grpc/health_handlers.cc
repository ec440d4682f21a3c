// gRPC's standard health service. Its built-in one runs threads that would compete with the event
// loop for every connection's events.
#include <optional>

#include "base/mutex.h"
#include "base/names.h"
#include "grpc/health/v1/health.pb.h"
#include "server/transport/grpc/handlers.h"
#include "server/transport/grpc/unary_handler.h"

namespace qlinear {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

// The empty name means the whole server.
bool AsksForKnownService(const HealthCheckRequest& request) {
  return IsOneOf(request.service(), {"", "qlinear.v1.LinearService", "qlinear.v1.AdminService",
                                     "inference.GRPCInferenceService"});
}

HealthCheckResponse Report(HealthCheckResponse::ServingStatus status) {
  HealthCheckResponse response;
  response.set_status(status);
  return response;
}

HealthCheckResponse::ServingStatus StatusOf(const Context& server) {
  return server.Readiness().ok() ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING;
}

HealthCheckResponse Check(Rpc& rpc, const HealthCheckRequest& request) {
  if (!AsksForKnownService(request)) Fail(Code::kNotFound, "the server has no such service");
  return Report(StatusOf(rpc.server()));
}

class WatchHandler final : public Handler {
 public:
  using Handler::Handler;

  void OnMessage(grpc::ByteBuffer& message) override {
    HealthCheckRequest request;
    ParseRequest(message, request);
    const Lock lock(mutex_);
    known_ = AsksForKnownService(request);
    Update();
  }

  void OnPhaseChange() override {
    const Lock lock(mutex_);
    Update();
  }

 private:
  void Update() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const Context& server = rpc_.server();
    const bool stopping = server.stopping();
    if (known_.has_value()) {
      const auto status = *known_ ? StatusOf(server) : HealthCheckResponse::SERVICE_UNKNOWN;
      if (std::exchange(sent_, status) != status) rpc_.Write({Encode(Report(status))});
    }
    if (stopping) rpc_.Finish(server.Readiness());
  }

  Mutex mutex_;
  std::optional<bool> known_ ABSL_GUARDED_BY(mutex_);  // Empty until the request has come.
  HealthCheckResponse::ServingStatus sent_ ABSL_GUARDED_BY(mutex_) = HealthCheckResponse::UNKNOWN;
};

}  // namespace

std::unique_ptr<Handler> HandleHealthCheck(Rpc& rpc) { return AnswerWith(rpc, Check); }
std::unique_ptr<Handler> HandleHealthWatch(Rpc& rpc) { return std::make_unique<WatchHandler>(rpc); }

}  // namespace qlinear
