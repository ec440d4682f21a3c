// Gemv, Dequantize and ListLayers, through the C++ client and through a plain stub.
#include "tests/integration/harness.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/random.h"

namespace qlinear::test {
namespace {

class GemvTest : public DeviceTest {};
QLINEAR_ON_EACH_DEVICE(GemvTest);

TEST_P(GemvTest, EveryTypeAndActivationOnSeveralLayers) {
  const ServerProcess server(WithSample({"--device", GetParam()}));
  for (const bool unary : {false, true}) {
    Client client({.address = server.address(), .unary = unary});
    const std::array weights{Exact(client.Dequantize(DequantizeOf(kUp)).value()),
                             Exact(client.Dequantize(DequantizeOf(kGate)).value())};
    for (int seed = 0; seed < 80; ++seed) {
      const auto input_type = static_cast<v1::DataType>(1 + seed % 4);
      v1::GemvRequest request =
          GemvOf(kUp, RandomTensor(Random(seed).Pick({1, 4, 16, 17}), 256, seed, input_type));
      request.add_layers(kGate);
      request.set_output_dtype(static_cast<v1::DataType>(seed / 4 % 4));
      request.set_activation(static_cast<v1::Activation>(1 + seed % 7));
      v1::DataType type = request.output_dtype();
      if (type == v1::DATA_TYPE_UNSPECIFIED)
        type = input_type == v1::DATA_TYPE_F8_E4M3 ? v1::DATA_TYPE_F16 : input_type;

      const v1::GemvResponse response = client.Gemv(request).value();
      ASSERT_EQ(response.outputs_size(), 2);
      for (int i = 0; i < 2; ++i) {
        ASSERT_EQ(response.outputs(i).dtype(), type);
        ASSERT_THAT(response.outputs(i).shape(), ElementsAre(request.input().shape(0), 384));
        const Values expected =
            Linear(Exact(request.input()), weights[i], 256, {}, static_cast<Activation>(seed % 7));
        ASSERT_LE(RelativeError(Exact(response.outputs(i)), expected),
                  type == v1::DATA_TYPE_F32 ? 2e-5 : 0x1p-8)
            << seed;
      }
    }
  }
}

// More rows than one call may have, so the client splits it.
TEST_P(GemvTest, PrefillHasTheBitsOfSingleRows) {
  const ServerProcess server(WithSample({"--device", GetParam()}));
  Client client(server.options());
  const v1::GemvRequest prefill = SampleGemv(kMaxRows + 9);
  const std::string whole = client.Gemv(prefill).value().outputs(0).data();
  for (const size_t row : {0, 17, kMaxRows - 1, kMaxRows + 8}) {
    v1::GemvRequest single = SampleGemv();
    single.mutable_input()->set_data(prefill.input().data().substr(row * 512, 512));
    EXPECT_TRUE(client.Gemv(single).value().outputs(0).data() == whole.substr(row * 1536, 1536))
        << row;
  }
}

// A unary client sends each call whole.
TEST_P(GemvTest, ALongCallInPiecesEqualsTheWhole) {
  const ServerProcess server(WithSample({"--device", GetParam()}));
  Client in_pieces(server.options());
  Client whole({.address = server.address(), .unary = true});
  for (const v1::DataType type : {v1::DATA_TYPE_F32, v1::DATA_TYPE_F8_E4M3}) {
    v1::GemvRequest gemv = GemvOf(kUp, RandomTensor(3001, 256, 1, type));
    gemv.add_layers(kGate);
    gemv.set_activation(v1::ACTIVATION_GELU);
    gemv.set_output_dtype(v1::DATA_TYPE_BF16);
    const std::string expected = whole.Gemv(gemv).value().SerializeAsString();
    EXPECT_TRUE(in_pieces.Gemv(gemv).value().SerializeAsString() == expected);
    auto later = StartGemv(in_pieces, v1::GemvRequest(gemv));
    EXPECT_TRUE(later.get().value().SerializeAsString() == expected);

    v1::FeedForwardRequest mlp;
    mlp.set_block(kSampleBlock);
    *mlp.mutable_input() = gemv.input();
    EXPECT_TRUE(in_pieces.FeedForward(mlp).value().SerializeAsString() ==
                whole.FeedForward(mlp).value().SerializeAsString());
  }
  EXPECT_GT(server.Metric("qlinear_requests_total", "Compute.Gemv"), 4);
}

TEST_P(GemvTest, AnErrorInALongCallNamesTheCallersRow) {
  const ServerProcess server(WithSample({"--device", GetParam()}));
  const auto overflow_in_last_of = [&](int rows) {
    std::vector<float> values(size_t{256} * (rows - 1));
    values.resize(values.size() + 256, 1e9F);
    v1::GemvRequest request = GemvOf(kUp, MakeTensor(values, rows, v1::DATA_TYPE_F32));
    request.set_output_dtype(v1::DATA_TYPE_F16);
    return Client(server.options()).Gemv(request).status();
  };
  EXPECT_THAT(overflow_in_last_of(1000), FailsWith(Code::kOutOfRange, "input row 999 is"));
  EXPECT_THAT(overflow_in_last_of(kMaxRows + 3),
              FailsWith(Code::kOutOfRange, "input row 4098 is too large for F16"));
}

TEST_P(GemvTest, CallsAfterOneThatClaimsToBeAloneAreStillAnswered) {
  const ServerProcess server(WithSample({"--device", GetParam()}));
  grpc::ClientContext context;
  const auto stub = PlainStub(server);
  const auto stream = stub->Compute(&context);
  for (const char* layer : {kUp, "missing", kUp, kUp}) {
    v1::ComputeRequest message = Batched(GemvOf(layer, RandomTensor(1, 256)));
    message.mutable_calls(0)->set_alone(true);
    ASSERT_TRUE(stream->Write(message));
  }
  stream->WritesDone();
  std::vector<int> codes;
  for (v1::ComputeResponse response; stream->Read(&response);) {
    for (const v1::Result& result : response.results()) codes.push_back(result.code());
  }
  EXPECT_THAT(codes, testing::UnorderedElementsAre(grpc::OK, grpc::NOT_FOUND, grpc::OK, grpc::OK));
  EXPECT_THAT(FromWire(stream->Finish()), IsOk());
}

TEST_P(GemvTest, AResultNeverBecomesASilentInfinity) {
  const ServerProcess server(WithSample({"--device", GetParam()}));
  Client client(server.options());
  v1::GemvRequest request = GemvOf(kUp, MakeTensor(std::vector(256, 1e9F), 1, v1::DATA_TYPE_F32));
  EXPECT_THAT(client.Gemv(request), IsOk());
  request.set_output_dtype(v1::DATA_TYPE_F16);
  EXPECT_THAT(client.Gemv(request), FailsWith(Code::kOutOfRange, "too large for F16"));
}

TEST_P(GemvTest, DequantizeFitsTheDefaultMessageSize) {
  const QuantizedMatrix matrix =
      Random(1).Matrix({.rows = 1001, .columns = 2000, .group_columns = 128});
  const TempDir folder;
  CheckpointWriter writer;
  writer.AddGptq("big", matrix);
  const ServerProcess server(
      {"--device", GetParam(), "--model", writer.Save(folder.path(), GptqConfig(4, 128))});
  v1::DequantizeRequest request = DequantizeOf("big");
  request.set_first_row(3);
  request.set_row_count(990);

  grpc::ClientContext context;
  const auto stub = PlainStub(server);
  const auto reader = stub->Dequantize(&context, request);
  std::string bytes;
  for (v1::DequantizeResponse part; reader->Read(&part); bytes += part.rows().data()) {
    ASSERT_EQ(part.first_row(), 3 + bytes.size() / 8000);
  }
  ASSERT_THAT(FromWire(reader->Finish()), IsOk());
  const Values all = WeightsOf(matrix);
  EXPECT_TRUE(ReadValues(FloatType::kF32, bytes) == Values(all.begin() + 6000, all.end() - 16000));
}

TEST_P(GemvTest, QuantizingOnLoadIsServedAndReported) {
  const QuantizedMatrix dense =
      Random(1).Matrix({.element = Element::kF16, .rows = 50, .columns = 300, .bias = true});
  const TempDir folder;
  CheckpointWriter writer;
  writer.AddDense("up", dense);
  writer.Save(folder / "dense", "{}");
  const ServerProcess server({"--device", GetParam(), "--model-root", folder.path()});
  Client client(server.options());
  for (const char* scheme : {"int4", "int4-g64-asym", "int8-g128", "fp6", "fp5", "fp8", "w4afp8"}) {
    v1::LoadModelRequest load = LoadOf("", "dense");
    load.set_quantize(scheme);
    ASSERT_THAT(client.LoadModel(load), IsOk());
    const v1::LayerInfo info = client.ListLayers().value().layers(0);
    const Values weights = Exact(client.Dequantize(DequantizeOf("up")).value());
    EXPECT_NEAR(info.quantization_error(), RelativeError(weights, WeightsOf(dense)), 1e-4)
        << scheme;
    EXPECT_EQ(info.kernel(), on_gpu() ? "tensor-core" : "cpu") << scheme;
    const v1::GemvRequest request = GemvOf("up", RandomTensor(3, 300));
    EXPECT_LE(RelativeError(Exact(client.Gemv(request).value().outputs(0)),
                            Linear(Exact(request.input()), weights, 300, dense.bias)),
              2e-5)
        << scheme;
  }
}

TEST(BadRequestTest, EachSaysWhatWasExpectedAndWhatCame) {
  using Request = v1::GemvRequest;
  const ServerProcess server(WithSample());
  for (const bool unary : {false, true}) {
    Client client({.address = server.address(), .unary = unary});
    const auto after = [&](const std::function<void(Request&)>& spoil) {
      Request request = SampleGemv(2);
      spoil(request);
      return client.Gemv(request).status();
    };
    const auto invalid = [](const char* text) { return FailsWith(Code::kInvalidArgument, text); };
    EXPECT_THAT(after([](Request& r) { r.set_model("other"); }),
                FailsWith(Code::kNotFound, "sample"));
    EXPECT_THAT(after([](Request& r) { r.set_layers(0, "a\nb"); }),
                FailsWith(Code::kNotFound, R"("a\nb")"));
    EXPECT_THAT(after([](Request& r) { r.clear_layers(); }), invalid("at least one layer"));
    EXPECT_THAT(after([](Request& r) { r.add_layers(kDown); }), invalid("same K, found 256"));
    EXPECT_THAT(after([](Request& r) { r.clear_input(); }), invalid("found type 0"));
    EXPECT_THAT(after([](Request& r) { r.mutable_input()->add_shape(1); }),
                invalid("3 dimensions"));
    EXPECT_THAT(after([](Request& r) { r.mutable_input()->set_shape(1, 255); }),
                invalid("[M, 256]"));
    EXPECT_THAT(after([](Request& r) { r.mutable_input()->set_shape(0, -2); }),
                invalid("[-2, 256]"));
    EXPECT_THAT(after([](Request& r) { r.mutable_input()->set_shape(0, (1LL << 55) + 2); }),
                invalid("1024 bytes"));
    EXPECT_THAT(after([](Request& r) { r.mutable_input()->mutable_data()->pop_back(); }),
                invalid("1023 bytes"));
    EXPECT_THAT(after([](Request& r) { r.mutable_input()->add_row_scales(1); }),
                invalid("0 row_scales"));
    EXPECT_THAT(after([](Request& r) { r.set_output_dtype(v1::DATA_TYPE_F8_E4M3); }),
                invalid("found type 4"));
    EXPECT_THAT(after([](Request& r) { r.set_activation(v1::Activation{77}); }),
                invalid("found 77"));
    EXPECT_THAT(after([](Request&) {}), IsOk());
  }

  v1::DequantizeRequest rows = DequantizeOf(kUp);
  rows.set_first_row(380);
  rows.set_row_count(5);
  EXPECT_THAT(Client(server.options()).Dequantize(rows),
              FailsWith(Code::kInvalidArgument, "0 to 4, found 5"));
  EXPECT_THAT(CallRaw(server, kGemvPath, "\xff\xff\xff"),
              FailsWith(Code::kInvalidArgument, "malformed"));
  EXPECT_THAT(CallRaw(server, "/no.Such/Method", ""), FailsWith(Code::kUnimplemented, ""));
}

TEST(BadRequestTest, OnAStreamOnlyThatCallFails) {
  const ServerProcess server(WithSample());
  v1::ComputeRequest message = Batched(SampleGemv(), 4);
  message.mutable_calls(1)->mutable_gemv()->set_layers(0, "missing");
  message.mutable_calls(2)->clear_request();

  grpc::ClientContext context;
  const auto stub = PlainStub(server);
  const auto stream = stub->Compute(&context);
  stream->WriteLast(message, {});
  std::vector<int> codes(4, -1);
  for (v1::ComputeResponse response; stream->Read(&response);) {
    for (const v1::Result& result : response.results()) codes.at(result.id()) = result.code();
  }
  EXPECT_THAT(codes, ElementsAre(grpc::OK, grpc::NOT_FOUND, grpc::INVALID_ARGUMENT, grpc::OK));
  EXPECT_THAT(FromWire(stream->Finish()), IsOk());
}

}  // namespace
}  // namespace qlinear::test
