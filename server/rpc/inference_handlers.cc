// The Open Inference Protocol. Each layer and each MLP is a model named "<model>/<layer>", with an
// input "x" and an output "y".
#include <absl/strings/ascii.h>

#include "base/names.h"
#include "inference/inference.pb.h"
#include "server/rpc/handlers.h"
#include "server/rpc/unary_handler.h"
#include "server/rpc/wire_call.h"

namespace qlinear {
namespace {

namespace oip = inference;

constexpr const char* kVersion = "1";
constexpr const char* kPlatform = "qlinear";

struct Target {
  std::string model;
  std::string name;
  bool is_block = false;
  int in_features = 0;
  int out_features = 0;
};

Target FindTarget(const Rpc& rpc, const std::string& full_name, const std::string& version) {
  const size_t slash = full_name.find('/');
  if (slash == std::string::npos || !IsOneOf(version, {"", kVersion})) {
    Fail(Code::kNotFound, "expected version {} of <model>/<layer>, found version {} of {}",
         kVersion, Quoted(version), Quoted(full_name));
  }
  const ModelHandle model = rpc.server().registry.Get(full_name.substr(0, slash));
  if (model->shard().count > 1) Fail(Code::kFailedPrecondition, "this protocol cannot join shards");
  const std::string name = full_name.substr(slash + 1);
  if (const Block* block = model->FindBlock(name); block != nullptr && !block->routed) {
    return {model->name(), name, true, block->in_features(), block->out_features()};
  }
  const Layer& layer = model->GetLayer(name);
  return {model->name(), name, false, layer.in_features(), layer.out_features()};
}

v1::Tensor TakeInput(oip::ModelInferRequest& request) {
  Require(request.inputs_size() == 1 && request.inputs(0).name() == "x" &&
              request.raw_input_contents_size() <= 1,
          "expected one input, named \"x\"");
  const oip::InferTensor& x = request.inputs(0);
  Require(IsOneOf(x.datatype(), {"FP16", "BF16", "FP32"}), "expected FP16, BF16 or FP32, found {}",
          Quoted(x.datatype()));
  v1::Tensor input;
  input.set_dtype(x.datatype() == "FP16"   ? v1::DATA_TYPE_F16
                  : x.datatype() == "BF16" ? v1::DATA_TYPE_BF16
                                           : v1::DATA_TYPE_F32);
  *input.mutable_shape() = x.shape();
  if (const auto& values = x.contents().fp32_contents(); !values.empty()) {
    Require(x.datatype() == "FP32" && request.raw_input_contents().empty(),
            "expected fp32_contents only for FP32, and not beside raw_input_contents");
    input.mutable_data()->assign(reinterpret_cast<const char*>(values.data()),
                                 values.size() * sizeof(float));
  } else if (!request.raw_input_contents().empty()) {
    input.mutable_data()->swap(*request.mutable_raw_input_contents(0));
  }
  return input;
}

// Classification and shared memory would change what a client takes the reply to be.
void CheckOutputs(const oip::ModelInferRequest& request) {
  for (const auto& output : request.outputs()) {
    Require(output.name() == "y", "expected the output \"y\", found {}", Quoted(output.name()));
    for (const auto& [key, value] : output.parameters()) {
      Require(key == "binary_data", "the output parameter {} is not supported", Quoted(key));
    }
  }
}

v1::Activation ReadActivation(const oip::ModelInferRequest& request) {
  const auto found = request.parameters().find("activation");
  v1::Activation activation = v1::ACTIVATION_UNSPECIFIED;
  if (found == request.parameters().end()) return activation;
  const std::string& name = found->second.string_param();
  Require(v1::Activation_Parse("ACTIVATION_" + absl::AsciiStrToUpper(name), &activation),
          "expected an activation of identity, relu, gelu, gelu_tanh or silu, found {}",
          Quoted(name));
  return activation;
}

class InferCall final : public WireCall {
 public:
  InferCall(Rpc& rpc, v1::Call call, const oip::ModelInferRequest& request)
      : WireCall(rpc, std::move(call), rpc.deadline()) {
    reply_.set_model_name(request.model_name());
    reply_.set_model_version(kVersion);
    reply_.set_id(request.id());
    reply_.add_outputs()->set_name("y");
    reply_.mutable_outputs(0)->set_datatype(request.inputs(0).datatype());
  }

 private:
  void Reply(absl::Status status, CallReport report) override {
    if (!status.ok()) return rpc_->Finish(std::move(status), report);
    v1::Tensor& y = result_.has_gemv() ? *result_.mutable_gemv()->mutable_outputs(0)
                                       : *result_.mutable_feed_forward()->mutable_output();
    *reply_.mutable_outputs(0)->mutable_shape() = y.shape();
    reply_.add_raw_output_contents(std::move(*y.mutable_data()));
    rpc_->Finish(std::move(status), report, EncodeReply(reply_), std::move(charge_));
  }

  oip::ModelInferResponse reply_;
};

std::unique_ptr<WireCall> ReadInferCall(Rpc& rpc, grpc::ByteBuffer& message) {
  oip::ModelInferRequest request;
  ParseRequest(message, request);
  const Target target = FindTarget(rpc, request.model_name(), request.model_version());
  CheckOutputs(request);
  const auto fill = [&](auto& wanted) -> auto& {
    wanted.set_model(target.model);
    wanted.set_activation(ReadActivation(request));
    *wanted.mutable_input() = TakeInput(request);
    return wanted;
  };
  v1::Call call;
  target.is_block ? fill(*call.mutable_feed_forward()).set_block(target.name)
                  : fill(*call.mutable_gemv()).add_layers(target.name);
  return std::make_unique<InferCall>(rpc, std::move(call), request);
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
  response.set_ready(Catch([&] { FindTarget(rpc, request.name(), request.version()); }).ok());
  return response;
}

oip::ModelMetadataResponse ModelMetadata(Rpc& rpc, const oip::ModelRequest& request) {
  const Target target = FindTarget(rpc, request.name(), request.version());
  const auto describe = [](auto& tensor, const char* name, int columns) {
    tensor.set_name(name);
    tensor.set_datatype("FP32");
    for (const int size : {-1, columns}) tensor.add_shape(size);
  };
  oip::ModelMetadataResponse response;
  response.set_name(request.name());
  response.add_versions(kVersion);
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
      entry.set_version(kVersion);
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
