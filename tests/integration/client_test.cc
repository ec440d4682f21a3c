// What a caller's own code may do while the C++ client runs it.
#include <csignal>
#include <latch>
#include <thread>

#include "tests/integration/harness.h"

namespace qlinear::test {
namespace {

TEST(ClientTest, WhatWhileWaitingThrowsEndsTheCall) {
  const Rig rig;
  const ServerProcess server = rig.Start(WithSample());
  Client client(server.options());
  const CallOptions impatient{.while_waiting = [] { throw std::range_error("enough"); }};
  rig.Set("hold-lanes");
  EXPECT_THROW(std::ignore = client.Gemv(SampleGemv(), impatient), std::range_error);
  EXPECT_THROW(std::ignore = client.Dequantize(DequantizeOf(kUp), impatient), std::range_error);
  rig.Clear("hold-lanes");
  EXPECT_THAT(client.Gemv(SampleGemv()), IsOk());
}

TEST(ClientTest, CallbacksThatMakeBlockingCallsDoNotNest) {
  constexpr int kCalls = 300;
  const ServerProcess server(WithSample());
  std::latch finished(kCalls);
  int depth = 0;
  Client client(server.options());
  for (int i = 0; i < kCalls; ++i) {
    client.Gemv(SampleGemv(), {}, [&](const auto& /*response*/) {
      EXPECT_EQ(++depth, 1);
      EXPECT_THAT(client.Gemv(SampleGemv()), IsOk());
      --depth;
      finished.count_down();
    });
  }
  finished.wait();
}

TEST(ClientTest, ACapturesDestructorMayCall) {
  const ServerProcess server(WithSample());
  std::promise<absl::Status> inner;
  Client client(server.options());
  const auto call = [&](void* /*nothing*/) {
    client.Gemv(SampleGemv(), {},
                [&](const auto& response) { inner.set_value(response.status()); });
  };
  client.Gemv(SampleGemv(), {},
              [capture = std::shared_ptr<void>(nullptr, call)](const auto& /*response*/) {});
  EXPECT_THAT(inner.get_future().get(), IsOk());
}

TEST(ClientTest, AStoppedCallDoesNotRun) {
  const Rig rig;
  const ServerProcess server = rig.Start(WithSample({"--lanes", "1"}));
  Client client(server.options());
  auto others = HoldOneCallAndQueueAnother(rig, server, client, SampleGemv());
  std::stop_source stop;
  auto stopped = StartGemv(client, SampleGemv(), {.stop = stop.get_token()});
  ASSERT_TRUE(Reaches(server, "qlinear_queued_calls", 2));
  stop.request_stop();
  EXPECT_THAT(stopped.get(), FailsWith(Code::kCancelled, ""));
  // This one follows the news.
  auto last = StartGemv(client, SampleGemv());
  ASSERT_TRUE(Reaches(server, "qlinear_queued_calls", 3));

  rig.Clear("hold-lanes");
  EXPECT_THAT(last.get(), IsOk());
  EXPECT_TRUE(Reaches(server, "qlinear_requests_total", 1, "CANCELLED"));
  EXPECT_EQ(server.Metric("qlinear_batch_rows_sum"), 3);
}

TEST(ClientTest, CallsThatExpireBehindAFrozenServerAreNotSent) {
  constexpr int kCalls = 3000;
  ServerProcess server(WithSample());
  Client client(server.options());
  const v1::GemvRequest request = GemvOf(kUp, RandomTensor(16, 256, 0, v1::DATA_TYPE_F32));
  ASSERT_THAT(client.Gemv(request), IsOk());
  server.Signal(SIGSTOP);
  std::latch expired(kCalls);
  for (int i = 0; i < kCalls; ++i)
    client.Gemv(request, {.timeout = 100ms},
                [&](const auto& /*failure*/) { expired.count_down(); });
  expired.wait();
  server.Signal(SIGCONT);
  EXPECT_THAT(client.Gemv(request), IsOk());
  // Over gRPC, what has left the client cannot be called back.
  EXPECT_LT(server.Metric("qlinear_requests_total"), SharesMemory() ? 300 : 1100);
}

TEST(ClientTest, ASilentReplicaIsAvoided) {
  const ServerProcess alive(WithSample());
  ServerProcess frozen(WithSample());
  Client client({.address = alive.address() + ',' + frozen.address()});
  while (frozen.Metric("qlinear_requests_total", "Compute") == 0)
    ASSERT_THAT(client.Gemv(SampleGemv()), IsOk());
  frozen.Signal(SIGSTOP);
  int failures = 0;
  for (int i = 0; i < 40; ++i)
    failures += client.Gemv(SampleGemv(), {.timeout = 500ms}).ok() ? 0 : 1;
  EXPECT_LE(failures, 3);
}

TEST(ClientTest, ManyThreadsShareAClient) {
  const ServerProcess server(WithSample());
  Client client(server.options());
  std::vector<std::jthread> threads;
  for (const int rows : {1, 2, 16, 600}) {
    threads.emplace_back([&, request = SampleGemv(rows, rows)] {
      const std::string expected = client.Gemv(request).value().SerializeAsString();
      for (int i = 0; i < 20; ++i) {
        auto later = StartGemv(client, request);
        EXPECT_TRUE(client.Gemv(request).value().SerializeAsString() == expected);
        EXPECT_TRUE(later.get().value().SerializeAsString() == expected);
      }
    });
  }
}

TEST(ClientTest, AnOversizedCallFailsAlone) {
  const Rig rig;
  const ServerProcess server = rig.Start(WithSample());
  Client client(server.options());
  v1::GemvRequest long_name = SampleGemv();
  long_name.set_layers(0, std::string(8 * kMiB, 'x'));
  v1::GemvRequest wide_row = SampleGemv();
  wide_row.mutable_input()->mutable_data()->resize(kMaxRequestBytes + 2);
  wide_row.mutable_input()->set_shape(1, kMaxRequestBytes / 2 + 1);

  rig.Set("hold-lanes");
  std::array bystanders{StartGemv(client, SampleGemv()), StartGemv(client, SampleGemv(100))};
  for (const v1::GemvRequest* request : {&long_name, &wide_row})
    EXPECT_THAT(client.Gemv(*request), FailsWith(Code::kResourceExhausted, ""));
  rig.Clear("hold-lanes");
  for (auto& call : bystanders) EXPECT_THAT(call.get(), IsOk());
}

}  // namespace
}  // namespace qlinear::test
