// The input is a ComputeRequest, a ModelInferRequest and a DequantizeRequest at once. What passes
// validation is run, so that the sanitizers see what the validation let through.
#include <future>

#include "kernels/cpu/cpu_backend.h"
#include "server/ops/dequantize.h"
#include "server/transport/grpc/inference_request.h"
#include "server/transport/grpc/library_logs.h"
#include "server/transport/grpc/parse.h"
#include "tests/fuzz/fuzzing.h"
#include "tests/support/local_service.h"
#include "tests/support/ring_client.h"

namespace qlinear::test {
namespace {

// Its outputs are exactly as long as they should be.
class AwaitedCall final : public ServedCall {
 public:
  AwaitedCall(const Source& source, const v1::Call& request)
      : ServedCall(source, Clock::now()), request_(request) {}

  std::future<absl::Status> status() { return done_.get_future(); }
  bool Cancelled() const override { return false; }

 private:
  const v1::Call& request() const override { return request_; }
  v1::Result& result() override { return result_; }
  std::span<const uint8_t> Read() override { return AsBytes(InputOf(request_).data()); }
  int64_t HeldBytes() const override { return 0; }
  void PlaceOutputs() override {
    for (size_t i = 0; i < operation.out_features.size(); ++i)
      outputs.push_back(memory_.emplace_back(rows * operation.output_bytes(i)).data());
  }
  void Reply(absl::Status status, CallReport /*report*/) override {
    done_.set_value(std::move(status));
  }

  const v1::Call& request_;
  v1::Result result_;
  std::vector<Bytes> memory_;
  std::promise<absl::Status> done_;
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
  void Compute(std::string_view input) {
    const auto message = Parsed<v1::ComputeRequest>(input);
    for (const v1::Call& request : message.calls()) Run(request);
  }

  void Infer(std::string_view input) {
    auto message = Parsed<inference::ModelInferRequest>(input);
    Run(TakeCall(message, service_.registry));
  }

  void Dequantize(std::string_view input) {
    const auto request = Parsed<v1::DequantizeRequest>(input);
    for (Dequantization work(request, service_.registry.Get(request.model())); !work.is_done();) {
      v1::DequantizeResponse response = work.Describe(work.NextPart());
      const auto done = std::make_shared<std::promise<absl::Status>>();
      work.DecodeNext(service_.engine, response,
                      [done](absl::Status status) { done->set_value(std::move(status)); });
      ThrowIfError(done->get_future().get());
    }
  }

 private:
  void Run(const v1::Call& request) {
    auto call = std::make_unique<AwaitedCall>(Source{service_, share_, service_.budget}, request);
    std::future<absl::Status> status = call->status();
    if (Call* admitted = ServedCall::Admit(std::move(call)))
      service_.engine.Submit({&admitted, 1}, /*will_poll=*/false);
    ThrowIfError(status.get());
  }

  Share share_;
  LocalService server_{NewCpuBackend(1), kMoeSample, /*threads=*/0};
  const Service& service_ = server_.service();
};

std::string InferenceSeed(bool raw) {
  inference::ModelInferRequest request;
  request.set_model_name(fmt::format("m/{}", kMoeRouter));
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
  v1::DequantizeRequest rows;
  rows.set_layer(kMoeRouter);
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
  for (const v1::Call& call : MoeCalls()) {
    v1::ComputeRequest message;
    *message.add_calls() = call;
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
