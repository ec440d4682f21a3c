// The RPCs of the Open Inference Protocol.
#include "inference/inference.pb.h"
#include "server/transport/grpc/handlers.h"
#include "server/transport/grpc/inference_request.h"
#include "server/transport/grpc/unary_handler.h"
#include "server/transport/grpc/wire_call.h"

namespace qlinear {
namespace {

namespace oip = inference;

constexpr const char* kPlatform = "qlinear";

class InferCall final : public WireCall {
 public:
  InferCall(Rpc& rpc, v1::Call call, const oip::ModelInferRequest& request)
      : WireCall(rpc, std::move(call), Clock::now(), rpc.deadline()) {
    reply_.set_model_name(request.model_name());
    reply_.set_model_version(kInferenceVersion);
    reply_.set_id(request.id());
    reply_.add_outputs()->set_name("y");
    reply_.mutable_outputs(0)->set_datatype(request.inputs(0).datatype());
  }

 private:
  void Reply(absl::Status status, CallReport report) override {
    if (!status.ok()) return rpc_->Finish(std::move(status), report);
    v1::Tensor& y = *OutputsOf(result()).front();
    *reply_.mutable_outputs(0)->mutable_shape() = y.shape();
    reply_.add_raw_output_contents(std::move(*y.mutable_data()));
    rpc_->Finish(std::move(status), report, EncodeReply(reply_), std::move(charge_));
  }

  int64_t HeldBytes() const override { return WireCall::HeldBytes() + std::ssize(reply_.id()); }

  oip::ModelInferResponse reply_;
};

std::unique_ptr<WireCall> ReadInferCall(Rpc& rpc, grpc::ByteBuffer& message) {
  oip::ModelInferRequest request;
  ParseRequest(message, request);
  return std::make_unique<InferCall>(rpc, TakeCall(request, rpc.server().registry), request);
}

oip::ServerLiveResponse ServerLive(Rpc& rpc, const oip::ServerLiveRequest& /*request*/) {
  oip::ServerLiveResponse response;
  response.set_live(rpc.server().phase != Phase::kFailed);
  return response;
}

oip::ServerReadyResponse ServerReady(Rpc& rpc, const oip::ServerReadyRequest& /*request*/) {
  oip::ServerReadyResponse response;
  response.set_ready(rpc.server().Readiness().ok());
  return response;
}

oip::ServerMetadataResponse ServerMetadata(Rpc& /*rpc*/,
                                           const oip::ServerMetadataRequest& /*request*/) {
  oip::ServerMetadataResponse response;
  response.set_name(kPlatform);
  response.set_version(QLINEAR_VERSION);
  response.add_extensions("model_configuration");
  return response;
}

oip::ModelReadyResponse ModelReady(Rpc& rpc, const oip::ModelRequest& request) {
  oip::ModelReadyResponse response;
  response.set_ready(Catch([&] {
                       FindInferenceTarget(rpc.server().registry, request.name(),
                                           request.version());
                     }).ok());
  return response;
}

oip::ModelMetadataResponse ModelMetadata(Rpc& rpc, const oip::ModelRequest& request) {
  const InferenceTarget target =
      FindInferenceTarget(rpc.server().registry, request.name(), request.version());
  const auto describe = [](auto& tensor, const char* name, int columns) {
    tensor.set_name(name);
    tensor.set_datatype("FP32");
    for (const int size : {-1, columns}) tensor.add_shape(size);
  };
  oip::ModelMetadataResponse response;
  response.set_name(request.name());
  response.add_versions(kInferenceVersion);
  response.set_platform(kPlatform);
  describe(*response.add_inputs(), "x", target.in_features);
  describe(*response.add_outputs(), "y", target.out_features);
  return response;
}

oip::ModelConfigResponse ModelConfig(Rpc& rpc, const oip::ModelRequest& request) {
  const oip::ModelMetadataResponse metadata = ModelMetadata(rpc, request);
  const auto describe = [](auto& tensor, const auto& from) {
    tensor.set_name(from.name());
    tensor.set_data_type(oip::TYPE_FP32);
    *tensor.mutable_dims() = from.shape();
  };
  oip::ModelConfigResponse response;
  oip::ModelConfig& config = *response.mutable_config();
  config.set_name(metadata.name());
  config.set_platform(kPlatform);
  describe(*config.add_input(), metadata.inputs(0));
  describe(*config.add_output(), metadata.outputs(0));
  return response;
}

oip::RepositoryIndexResponse RepositoryIndex(Rpc& rpc,
                                             const oip::RepositoryIndexRequest& /*request*/) {
  oip::RepositoryIndexResponse response;
  for (const ModelHandle& model : rpc.server().registry.List()) {
    const auto add = [&](const std::string& name) {
      auto& entry = *response.add_models();
      entry.set_name(fmt::format("{}/{}", model->name(), name));
      entry.set_version(kInferenceVersion);
      entry.set_state("READY");
    };
    for (const Layer& layer : model->layers()) add(layer.name);
    for (const Block& block : model->blocks()) {
      if (!block.routed) add(block.name);
    }
  }
  return response;
}

}  // namespace

std::unique_ptr<Handler> HandleServerLive(Rpc& rpc) { return AnswerWith(rpc, ServerLive); }
std::unique_ptr<Handler> HandleServerReady(Rpc& rpc) { return AnswerWith(rpc, ServerReady); }
std::unique_ptr<Handler> HandleServerMetadata(Rpc& rpc) { return AnswerWith(rpc, ServerMetadata); }
std::unique_ptr<Handler> HandleModelReady(Rpc& rpc) { return AnswerWith(rpc, ModelReady); }
std::unique_ptr<Handler> HandleModelMetadata(Rpc& rpc) { return AnswerWith(rpc, ModelMetadata); }
std::unique_ptr<Handler> HandleModelConfig(Rpc& rpc) { return AnswerWith(rpc, ModelConfig); }

std::unique_ptr<Handler> HandleRepositoryIndex(Rpc& rpc) {
  return AnswerWith(rpc, RepositoryIndex, &rpc.server().clerk);
}

std::unique_ptr<Handler> HandleModelInfer(Rpc& rpc) {
  return std::make_unique<OneCallHandler>(rpc, ReadInferCall);
}

}  // namespace qlinear
