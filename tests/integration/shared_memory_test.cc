// What is particular to shared memory. The other files' tests run over it too.
#include "proto/shared_memory.h"
#include "tests/integration/cluster.h"

namespace qlinear::test {
namespace {

constexpr const char* kShared = R"(rpc="Compute.Gemv",transport="shared_memory")";
constexpr const char* kGrpc = R"(rpc="Compute.Gemv",transport="grpc")";

ClientOptions Over(Transport transport, ClientOptions options) {
  options.transport = transport;
  return options;
}

std::string BytesOf(const absl::StatusOr<v1::GemvResponse>& response) {
  return response.value().SerializeAsString();
}

class SharedMemoryTest : public DeviceTest {};
QLINEAR_ON_EACH_DEVICE(SharedMemoryTest);

TEST_P(SharedMemoryTest, CallsOfEverySizeHaveTheBitsOfGrpc) {
  for (const int shards : {1, 2}) {
    const Cluster cluster(shards, WithSample({"--device", GetParam()}));
    Client shared(cluster.options());
    Client remote(Over(Transport::kGrpc, cluster.options()));
    for (const int rows : {1, 4, 17, 9000, 16, 1}) {
      v1::GemvRequest gemv = GemvOf(kUp, RandomTensor(rows, 256, rows, v1::DATA_TYPE_F32));
      for (int i = 0; i < 4; ++i) gemv.add_layers(kGate);
      EXPECT_TRUE(BytesOf(shared.Gemv(gemv)) == BytesOf(remote.Gemv(gemv))) << rows;
      v1::FeedForwardRequest mlp;
      mlp.set_block(kSampleBlock);
      *mlp.mutable_input() = gemv.input();
      EXPECT_TRUE(shared.FeedForward(mlp).value().SerializeAsString() ==
                  remote.FeedForward(mlp).value().SerializeAsString());
    }
    for (const ServerProcess& server : cluster.servers()) {
      EXPECT_TRUE(Eventually([&] {
        return server.Metric("qlinear_requests_total", kShared) ==
               server.Metric("qlinear_requests_total", kGrpc);
      }));
    }
  }
}

TEST_P(SharedMemoryTest, InPlaceCallsGiveTheSameAndOutliveTheirClient) {
  const ServerProcess server(WithSample({"--device", GetParam()}));
  for (const Transport transport : {Transport::kSharedMemory, Transport::kGrpc}) {
    std::optional<Client> client(Over(transport, server.options()));
    v1::GemvRequest request = SampleGemv(3);
    request.add_layers(kGate);
    const v1::GemvResponse expected = client->Gemv(request).value();
    const Buffer x = client->NewBuffer(request.input().data().size());
    std::ranges::copy(std::exchange(*request.mutable_input()->mutable_data(), {}), x.bytes.begin());

    const auto [response, data] = client->GemvInPlace(request, x.bytes).value();
    client.reset();
    EXPECT_EQ(x.is_shared, transport == Transport::kSharedMemory);
    for (int i = 0; i < 2; ++i) {
      EXPECT_EQ(data.at(i).is_shared, x.is_shared);
      EXPECT_THAT(response.outputs(i).shape(), ElementsAre(3, 384));
      EXPECT_TRUE(std::ranges::equal(data[i].bytes, AsBytes(expected.outputs(i).data())));
    }
  }
}

TEST(SharedMemoryUseTest, OutputsThatAreKeptStopNoCall) {
  const ServerProcess server(WithSample());
  Client client(server.options());
  const v1::GemvRequest request = SampleGemv(16);
  std::vector<Buffer> kept;
  while (kept.empty() || kept.back().is_shared)
    kept.push_back(client.GemvInPlace(request, AsBytes(request.input().data())).value().data[0]);
  EXPECT_GT(kept.size(), 400);
  EXPECT_TRUE(std::ranges::equal(kept.front().bytes, kept.back().bytes));
}

TEST(SharedMemoryUseTest, WithoutItAClientStaysOnGrpcUnlessItInsists) {
  for (const auto& [flags, code, cause] :
       {std::tuple(Words{"--no-shared-memory"}, Code::kUnimplemented, "--no-shared-memory"),
        {Words{"--max-bytes-in-flight", "20MiB"}, Code::kResourceExhausted, "shared memory"}}) {
    const ServerProcess server(WithSample(flags));
    EXPECT_THAT(Client(server.options()).Gemv(SampleGemv()), IsOk());
    EXPECT_TRUE(Reaches(server, "qlinear_requests_total", 1, kGrpc));
    EXPECT_THAT(Client(Over(Transport::kSharedMemory, server.options())).Gemv(SampleGemv()),
                FailsWith(code, cause));
  }
}

TEST(SharedMemoryUseTest, AKilledOrRevokedClientLeavesNothing) {
  const TempDir folder;
  const fs::path tokens = WriteFile(folder / "tokens", "secret");
  const ServerProcess server(WithSample({"--token-file", tokens}));
  {
    const Process doomed({Program("qlinear"), "--server", server.address(), "--token-file", tokens,
                          "--transport", "shared-memory", "bench", "--seconds", "60",
                          "--concurrency", "8"});
    ASSERT_TRUE(Eventually([&] { return server.Metric("qlinear_requests_total", kShared) > 0; }));
    EXPECT_EQ(server.Metric("qlinear_shared_memory_bytes"), shm::kBytes);
  }
  EXPECT_TRUE(Reaches(server, "qlinear_shared_memory_bytes", 0));

  Client idle({.address = server.address(), .token = "secret"});
  ASSERT_THAT(idle.Gemv(SampleGemv()), IsOk());
  WriteFile(tokens, "other");
  EXPECT_TRUE(Reaches(server, "qlinear_shared_memory_bytes", 0));
  EXPECT_THAT(idle.Gemv(SampleGemv()), FailsWith(Code::kUnauthenticated, ""));
}

// Each pause is about as long as one side spins before it sleeps.
TEST(SharedMemoryUseTest, NoWakeIsLost) {
  const ServerProcess server(WithSample());
  Client client(Over(Transport::kSharedMemory, server.options()));
  const v1::GemvRequest request = SampleGemv();
  for (int i = 0; i < 3000; ++i) {
    ASSERT_THAT(client.Gemv(request), IsOk());
    for (const Time until = Clock::now() + i % 200 * 1us; Clock::now() < until;) {
    }
  }
}

}  // namespace
}  // namespace qlinear::test
