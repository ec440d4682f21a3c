// Whatever one caller does, the server's memory stays bounded and the others are served.
#include <thread>

#include "tests/integration/harness.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/random.h"

namespace qlinear::test {
namespace {

absl::Status PlainGemv(const ServerProcess& server, const v1::GemvRequest& request) {
  return CallRaw(server, kGemvPath, request.SerializeAsString()).status();
}

// With a layer named "head", whose F32 reply is 256 KiB a row.
ServerProcess ServeHead(const TempDir& folder, Words flags = {}) {
  CheckpointWriter writer;
  writer.AddGptq("head", Random(1).Matrix({.rows = 65536, .columns = 128}));
  flags.insert(flags.end(), {"--model", writer.Save(folder.path(), GptqConfig(4, -1))});
  return ServerProcess(flags);
}

TEST(LimitsTest, CountsAreBounded) {
  const ServerProcess server(WithSample());
  EXPECT_THAT(PlainGemv(server, SampleGemv(kMaxRows + 1)),
              FailsWith(Code::kResourceExhausted, "4096 rows"));
  v1::GemvRequest request = SampleGemv();
  while (request.layers_size() <= kMaxLayersPerCall) request.add_layers(kUp);
  EXPECT_THAT(PlainGemv(server, request), FailsWith(Code::kResourceExhausted, "64 layers"));
  EXPECT_THAT(CallRaw(server, kComputePath,
                      Batched(SampleGemv(), kMaxCallsPerMessage + 1).SerializeAsString()),
              FailsWith(Code::kResourceExhausted, "256 calls"));
}

TEST(LimitsTest, MessagesAreBounded) {
  const ServerProcess server(WithSample());
  EXPECT_THAT(CallRaw(server, kGemvPath, std::string(kMaxRequestBytes + 1, 0)),
              FailsWith(Code::kResourceExhausted, ""));
  std::string empty_calls;
  while (empty_calls.size() < 8 * kMiB) empty_calls += Batched({}).SerializeAsString();
  EXPECT_THAT(CallRaw(server, kComputePath, empty_calls),
              FailsWith(Code::kResourceExhausted, "beside its tensors"));

  grpc::ClientContext context;
  context.set_compression_algorithm(GRPC_COMPRESS_GZIP);
  v1::GemvResponse response;
  const v1::GemvRequest zeros =
      GemvOf(kUp, MakeTensor(std::vector(25600, 0.0F), 100, v1::DATA_TYPE_F32));
  EXPECT_THAT(FromWire(PlainStub(server)->Gemv(&context, zeros, &response)),
              FailsWith(Code::kUnimplemented, "gzip"));
  EXPECT_THAT(PlainGemv(server, SampleGemv()), IsOk());
}

TEST(LimitsTest, TheReplyCountsAtAdmission) {
  const TempDir folder;
  EXPECT_THAT(PlainGemv(ServeHead(folder), GemvOf("head", RandomTensor(2048, 128))),
              FailsWith(Code::kResourceExhausted, "the limit is 1024 rows"));
}

TEST(LimitsTest, TheClientSplitsWhatIsTooLarge) {
  const TempDir folder;
  const v1::GemvRequest request = GemvOf("head", RandomTensor(30, 128, 0, v1::DATA_TYPE_F8_E4M3));
  const std::string whole =
      Client(ServeHead(folder).options()).Gemv(request).value().SerializeAsString();
  const ServerProcess small = ServeHead(folder, {"--max-bytes-in-flight", "8MiB"});
  ASSERT_THAT(PlainGemv(small, request), FailsWith(Code::kResourceExhausted, "rows"));
  for (const bool unary : {false, true}) {
    EXPECT_TRUE(Client({.address = small.address(), .unary = unary})
                    .Gemv(request)
                    .value()
                    .SerializeAsString() == whole);
  }
}

TEST(LimitsTest, AFullQueueOrBudgetRefusesAtOnce) {
  for (const auto& [flag, value, cause] : {std::tuple("--max-queue", "4", "queue"),
                                           {"--max-bytes-in-flight", "1MiB", "bytes in flight"}}) {
    const Rig rig;
    const ServerProcess server = rig.Start(WithSample({flag, value}));
    Client client(server.options());
    rig.Set("hold-lanes");
    auto first = StartGemv(client, SampleGemv(16));
    for (int i = 0; i < 40; ++i) StartGemv(client, SampleGemv(16));
    EXPECT_THAT(client.Gemv(SampleGemv(16)), FailsWith(Code::kResourceExhausted, cause));
    rig.Clear("hold-lanes");
    EXPECT_THAT(first.get(), IsOk());
    EXPECT_TRUE(Reaches(server, "qlinear_in_flight_bytes", 0));
  }
}

TEST(LimitsTest, ExpiredAndCancelledCallsNeverLaunch) {
  const Rig rig;
  const ServerProcess server = rig.Start(WithSample({"--lanes", "1"}));
  Client client(server.options());
  rig.Set("hold-lanes");
  auto running = StartGemv(client, SampleGemv());
  ASSERT_TRUE(Reaches(server, "qlinear_lanes_in_use", 1));
  EXPECT_THAT(client.Gemv(SampleGemv(), {.timeout = 50ms}), FailsWith(Code::kDeadlineExceeded, ""));
  std::optional<Client> leaving(server.options());
  auto abandoned = StartGemv(*leaving, SampleGemv());
  ASSERT_TRUE(Reaches(server, "qlinear_queued_calls", 2));
  leaving.reset();
  EXPECT_THAT(abandoned.get(), FailsWith(Code::kCancelled, ""));
  std::this_thread::sleep_for(
      300ms);  // The server's clock starts later, and it has to hear the news.

  rig.Clear("hold-lanes");
  EXPECT_THAT(running.get(), IsOk());
  EXPECT_TRUE(Reaches(server, "qlinear_requests_total", 1, "DEADLINE_EXCEEDED"));
  EXPECT_EQ(server.Metric("qlinear_batch_rows_sum"), 1);
}

TEST(LimitsTest, AClientThatNeverReadsIsPausedAndThenDropped) {
  const TempDir folder;
  const ServerProcess server = ServeHead(folder, {"--write-timeout", "2"});
  const v1::GemvRequest request = GemvOf("head", RandomTensor(4, 128));
  grpc::ClientContext context;
  const auto stub = PlainStub(server);
  const auto stream = stub->Compute(&context);
  auto writer = std::async(std::launch::async, [&] {
    while (stream->Write(Batched(request))) {
    }
  });
  Client other(server.options());
  while (writer.wait_for(50ms) != std::future_status::ready) {
    EXPECT_LE(server.Metric("qlinear_in_flight_bytes"), 70 * kMiB);
    EXPECT_THAT(other.Gemv(request), IsOk());
  }
  EXPECT_TRUE(Reaches(server, "qlinear_in_flight_bytes", 0));
}

TEST(LimitsTest, AnUnreadDequantizeHoldsLittle) {
  const TempDir folder;
  const ServerProcess server = ServeHead(folder, {"--write-timeout", "1"});
  grpc::ClientContext context;
  const auto stub = PlainStub(server);
  const auto reader = stub->Dequantize(&context, DequantizeOf("head"));
  ASSERT_TRUE(Reaches(server, "qlinear_open_rpcs", 1));
  EXPECT_TRUE(Eventually([&] {
    EXPECT_LE(server.Metric("qlinear_in_flight_bytes"), 3 * kMiB);
    return server.Metric("qlinear_open_rpcs") == 0;
  }));
}

TEST(LimitsTest, UnreadDequantizeStreamsLeaveDecodeCallsTheirShare) {
  constexpr int kStreams = 32;
  const TempDir folder;
  const ServerProcess server = ServeHead(folder, {"--max-bytes-in-flight", "16MiB"});
  const auto stub = PlainStub(server);
  std::vector<grpc::ClientContext> contexts(kStreams);
  std::vector<std::unique_ptr<grpc::ClientReader<v1::DequantizeResponse>>> unread;
  unread.reserve(kStreams);
  for (grpc::ClientContext& context : contexts)
    unread.push_back(stub->Dequantize(&context, DequantizeOf("head")));
  ASSERT_TRUE(Eventually(
      [&] { return server.Metric("qlinear_requests_total", "RESOURCE_EXHAUSTED") > 0; }));
  EXPECT_THAT(Client(server.options()).Gemv(GemvOf("head", RandomTensor(2, 128))), IsOk());
}

TEST(LimitsTest, RepliesThatEchoTheRequestAreInTheBudget) {
  const ServerProcess server(WithSample({"--max-bytes-in-flight", "1MiB"}));
  v1::GemvRequest long_field;  // Field 1 is the host in a reflection request, which is echoed.
  long_field.set_model(std::string(900 * kKiB, 'x'));
  EXPECT_THAT(CallRaw(server, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
                      long_field.SerializeAsString()),
              FailsWith(Code::kResourceExhausted, "bytes in flight"));
}

TEST(LimitsTest, OpenStreamsAreBounded) {
  constexpr int kLimit = 8192;
  constexpr int kPerConnection = 1024;
  const ServerProcess server(WithSample());
  {
    std::vector<grpc::ClientContext> contexts(kLimit);
    std::vector<std::unique_ptr<grpc::ClientReaderWriter<v1::ComputeRequest, v1::ComputeResponse>>>
        streams;
    for (int first = 0; first < kLimit; first += kPerConnection) {
      const auto stub = PlainStub(server);
      for (int i = 0; i < kPerConnection; ++i)
        streams.push_back(stub->Compute(&contexts[first + i]));
      ASSERT_TRUE(Reaches(server, "qlinear_open_rpcs", first + kPerConnection));
    }
    EXPECT_THAT(PlainGemv(server, SampleGemv()),
                FailsWith(Code::kResourceExhausted, "8192 open RPCs"));
    for (grpc::ClientContext& context : contexts) context.TryCancel();
  }
  EXPECT_TRUE(Reaches(server, "qlinear_open_rpcs", 0));
}

}  // namespace
}  // namespace qlinear::test
