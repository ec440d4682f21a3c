#include "server/transport/grpc/inference_request.h"

#include <absl/strings/ascii.h>

#include "base/error.h"
#include "base/names.h"

namespace qlinear {
namespace {

namespace oip = inference;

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

void ExpectOnly(const auto& parameters, std::initializer_list<std::string_view> known) {
  for (const auto& [key, value] : parameters) {
    Require(IsOneOf(key, known), "the parameter {} is not supported", Quoted(key));
  }
}

// Any other parameter could change what a client takes the reply to be. Triton's clients send
// these unasked, for HTTP and for streams.
void CheckParameters(const oip::ModelInferRequest& request) {
  ExpectOnly(request.parameters(),
             {"activation", "binary_data_output", "triton_enable_empty_final_response"});
  for (const auto& input : request.inputs()) ExpectOnly(input.parameters(), {"binary_data_size"});
  for (const auto& output : request.outputs()) {
    Require(output.name() == "y", "expected the output \"y\", found {}", Quoted(output.name()));
    ExpectOnly(output.parameters(), {"binary_data"});
  }
}

v1::Activation ReadActivation(const oip::ModelInferRequest& request) {
  const auto found = request.parameters().find("activation");
  v1::Activation activation = v1::ACTIVATION_UNSPECIFIED;
  if (found == request.parameters().end()) return activation;
  const std::string& name = found->second.string_param();
  Require(v1::Activation_Parse("ACTIVATION_" + absl::AsciiStrToUpper(name), &activation),
          "expected an activation of identity, relu, gelu, gelu_tanh, silu, quick_gelu or relu2, "
          "found {}",
          Quoted(name));
  return activation;
}

}  // namespace

InferenceTarget FindInferenceTarget(const Registry& registry, const std::string& full_name,
                                    const std::string& version) {
  const size_t slash = full_name.find('/');
  if (slash == std::string::npos || !IsOneOf(version, {"", kInferenceVersion})) {
    Fail(Code::kNotFound, "expected version {} of <model>/<layer>, found version {} of {}",
         kInferenceVersion, Quoted(version), Quoted(full_name));
  }
  const ModelHandle model = registry.Get(full_name.substr(0, slash));
  if (model->shard().count > 1) Fail(Code::kFailedPrecondition, "this protocol cannot join shards");
  const std::string name = full_name.substr(slash + 1);
  if (const Block* block = model->FindBlock(name); block != nullptr && !block->routed) {
    return {model->name(), name, true, block->in_features(), block->out_features()};
  }
  const Layer& layer = model->GetLayer(name);
  return {model->name(), name, false, layer.in_features(), layer.out_features()};
}

v1::Call TakeCall(oip::ModelInferRequest& request, const Registry& registry) {
  const InferenceTarget target =
      FindInferenceTarget(registry, request.model_name(), request.model_version());
  CheckParameters(request);
  const auto fill = [&](auto& wanted) -> auto& {
    wanted.set_model(target.model);
    wanted.set_activation(ReadActivation(request));
    *wanted.mutable_input() = TakeInput(request);
    return wanted;
  };
  v1::Call call;
  target.is_block ? fill(*call.mutable_feed_forward()).set_block(target.name)
                  : fill(*call.mutable_gemv()).add_layers(target.name);
  return call;
}

}  // namespace qlinear
