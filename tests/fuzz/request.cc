// The input is a ComputeRequest, a ModelInferRequest and a DequantizeRequest at once. What passes
// validation is run, so that the sanitizers see what the validation let through.
#include <future>

#include "client/cli/load_generator.h"
#include "kernels/cpu/cpu_backend.h"
#include "server/engine/engine.h"
#include "server/model/loader.h"
#include "server/rpc/inference_request.h"
#include "server/rpc/library_logs.h"
#include "server/rpc/parse.h"
#include "server/rpc/validation.h"
#include "tests/fuzz/fuzzing.h"

namespace qlinear::test {
namespace {

constexpr const char* kBlock = "model.layers.0.block_sparse_moe.experts";
constexpr const char* kLayer = "model.layers.0.block_sparse_moe.gate";

struct AwaitedCall final : Call {
  bool Cancelled() const override { return false; }
  void Finish(absl::Status status) override {
    std::exchange(done, {}).set_value(std::move(status));
  }
  std::promise<absl::Status> done;
};

template <typename Message>
Message Parsed(std::string_view input) {
  const grpc::Slice bytes(input.data(), input.size());
  grpc::ByteBuffer buffer(&bytes, 1);
  Message message;
  ParseRequest(buffer, message);
  return message;
}

class Target {
 public:
  Target() {
    registry_.Put(LoadModel({.name = "m", .path = ModelOf("awq_moe_mixtral")}, *backend_));
  }

  void Compute(std::string_view input) {
    const auto message = Parsed<v1::ComputeRequest>(input);
    for (const v1::Call& request : message.calls()) Run(request);
  }

  void Infer(std::string_view input) {
    auto message = Parsed<inference::ModelInferRequest>(input);
    Run(TakeCall(message, registry_));
  }

  void Dequantize(std::string_view input) {
    const RowRange range = PrepareDequantize(Parsed<v1::DequantizeRequest>(input), registry_);
    std::string weights;
    AwaitedCall call;
    std::future<absl::Status> status = call.done.get_future();
    engine_.Dequantize(*range.layer, range.pieces.front().first_held, range.total_rows, range.type,
                       weights, [&](const absl::Status& outcome) { call.Finish(outcome); });
    ThrowIfError(status.get());
  }

 private:
  void Run(const v1::Call& request) {
    AwaitedCall call;
    v1::Result result;
    PrepareCall(request, registry_, kMiB, call, result);
    std::future<absl::Status> status = call.done.get_future();
    engine_.Submit(std::array<Call*, 1>{&call}, /*will_poll=*/false);
    ThrowIfError(status.get());
  }

  std::unique_ptr<Backend> backend_ = NewCpuBackend(1);
  Registry registry_;
  Engine engine_{*backend_, {.lanes = 1, .bulk_lanes = 1}};
};

std::string InferenceSeed(bool raw) {
  inference::ModelInferRequest request;
  request.set_model_name(fmt::format("m/{}", kLayer));
  (*request.mutable_parameters())["activation"].set_string_param("relu");
  request.add_outputs()->set_name("y");
  inference::InferTensor& x = *request.add_inputs();
  x.set_name("x");
  x.set_datatype(raw ? "FP16" : "FP32");
  for (const int size : {1, 128}) x.add_shape(size);
  raw ? request.add_raw_input_contents(std::string(256, '1'))
      : x.mutable_contents()->mutable_fp32_contents()->resize(128, 1);
  return request.SerializeAsString();
}

std::vector<std::string> Seeds() {
  v1::LayerInfo layer;
  layer.set_name(kLayer);
  layer.set_in_features(128);
  v1::BlockInfo block;
  block.set_name(kBlock);
  block.set_in_features(128);
  block.set_experts(4);
  v1::DequantizeRequest rows;
  rows.set_layer(kLayer);
  rows.set_first_row(1);
  rows.set_row_count(2);

  std::vector<std::string> seeds{rows.SerializeAsString(), InferenceSeed(/*raw=*/true),
                                 InferenceSeed(/*raw=*/false)};
  for (const std::string& text : OddTexts()) {
    v1::ComputeRequest message;
    message.add_calls()->mutable_gemv()->add_layers(text);
    seeds.push_back(message.SerializeAsString());
    rows.set_layer(text);
    seeds.push_back(rows.SerializeAsString());
    inference::ModelInferRequest infer;
    std::ignore = infer.ParseFromString(InferenceSeed(/*raw=*/true));
    (*infer.mutable_parameters())[text].set_string_param(text);
    seeds.push_back(infer.SerializeAsString());
  }
  std::mt19937 random;
  for (int i = 0; i < 24; ++i) {
    const CallShape shape{"m", i < 22 ? 1 + i % 3 : 17, static_cast<v1::DataType>(1 + i / 2 % 4),
                          2};
    v1::ComputeRequest message;
    *message.add_calls() =
        i % 2 == 0 ? RandomCall(layer, shape, random) : RandomCall(block, shape, random);
    seeds.push_back(message.SerializeAsString());
  }
  return seeds;
}

}  // namespace
}  // namespace qlinear::test

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  qlinear::RouteLibraryLogs();
  qlinear::test::PlantSeeds((*argv)[*argc - 1], qlinear::test::Seeds());
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static qlinear::test::Target target;
  qlinear::test::ExpectNoSurprise(qlinear::Catch([&] { target.Compute({data, size}); }));
  qlinear::test::ExpectNoSurprise(qlinear::Catch([&] { target.Infer({data, size}); }));
  qlinear::test::ExpectNoSurprise(qlinear::Catch([&] { target.Dequantize({data, size}); }));
  return 0;
}
