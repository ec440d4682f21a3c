// Starting, stopping and failing, and what a client makes of them.
#include <csignal>
#include <thread>

#include "tests/integration/harness.h"

namespace qlinear::test {
namespace {

TEST(StartTest, AliveDuringTheLoadAndReadyAfterIt) {
  const Rig rig;
  rig.Set("hold-loads");
  ServerProcess server = rig.Start(WithSample(), ServerProcess::Until::kListening);
  EXPECT_EQ(server.Get("/healthz").status, 200);
  EXPECT_EQ(server.Get("/readyz").status, 503);
  EXPECT_EQ(Health(server), "NOT_SERVING");
  EXPECT_THAT(Client(server.options()).Gemv(SampleGemv()),
              FailsWith(Code::kUnavailable, "loading"));

  Client patient({.address = server.address()});
  auto call = StartGemv(patient, SampleGemv());
  std::this_thread::sleep_for(2100ms);  // Long enough for a report of progress.
  rig.Clear("hold-loads");
  EXPECT_THAT(call.get(), IsOk());
  EXPECT_THAT(server.AwaitLog("loading"), HasSubstr("of_mib"));
  EXPECT_EQ(server.Get("/readyz").status, 200);
  EXPECT_EQ(Health(server), "SERVING");
  EXPECT_EQ(Health(server, "inference.GRPCInferenceService"), "SERVING");
}

TEST(StartTest, ABadCheckpointOrDeviceStopsIt) {
  const TempDir folder;
  WriteFile(folder / "model.safetensors",
            ReadFile(ModelOf("awq_moe_mixtral") / "model.safetensors").substr(0, 9000));
  const Outcome truncated = RunCommand(ServerCommand({"--model", folder.path()}));
  EXPECT_EQ(truncated.exit_code, 1);
  EXPECT_THAT(truncated.output,
              AllOf(HasSubstr("model.safetensors: tensor"), HasSubstr("truncated")));
  EXPECT_EQ(RunCommand(ServerCommand(WithSample({"--device", "cuda:99"}))).exit_code, 1);
}

TEST(StartTest, AutoSaysWhenItTakesTheCpu) {
  const ServerProcess server(WithSample({"--device", "auto"}));
  EXPECT_EQ(Client(server.options()).ListLayers().value().device(),
            MachineHasGpu() ? "cuda:0" : "cpu");
  EXPECT_EQ(server.output().find("no GPU") == std::string::npos, MachineHasGpu());
}

TEST(StartTest, TwoServersCannotShareAnAddress) {
  const TempDir folder;
  const ServerProcess tcp(WithSample());
  const ServerProcess local(WithSample({"--listen", "unix:" + (folder / "socket").string()}));
  for (const auto& [flag, address] : {std::pair("--listen", tcp.address()),
                                      {"--listen", local.address()},
                                      {"--http-listen", tcp.http_address()}}) {
    const Outcome second = RunCommand(ServerCommand(WithSample({flag, address})));
    EXPECT_EQ(second.exit_code, 1);
    EXPECT_THAT(second.output, HasSubstr("cannot listen"));
  }
  EXPECT_THAT(Client(local.options()).Gemv(SampleGemv()), IsOk());
}

TEST(StopTest, AcceptedCallsFinishAndStreamsEnd) {
  const Rig rig;
  ServerProcess server = rig.Start(WithSample({"--lanes", "1"}));
  grpc::ClientContext context;
  const auto stub = PlainStub(server);
  const auto idle = stub->Compute(&context);
  Client client(server.options());
  auto calls = HoldOneCallAndQueueAnother(rig, server, client, SampleGemv());

  server.Signal(SIGTERM);
  EXPECT_THAT(FromWire(idle->Finish()), FailsWith(Code::kUnavailable, "shutting down"));
  EXPECT_EQ(server.Get("/readyz").status, 503);
  EXPECT_EQ(server.Get("/healthz").status, 200);
  rig.Clear("hold-lanes");
  for (auto& call : calls) EXPECT_THAT(call.get(), IsOk());
  EXPECT_EQ(server.Wait(), 0);
}

TEST(StopTest, AClientThatNeverReadsCannotPreventIt) {
  ServerProcess server(WithSample({"--shutdown-timeout", "0.5", "--write-timeout", "3600"}));
  grpc::ClientContext context;
  const auto stub = PlainStub(server);
  const auto stream = stub->Compute(&context);
  ASSERT_TRUE(stream->Write(Batched(SampleGemv(64), 256)));
  ASSERT_TRUE(Reaches(server, "qlinear_requests_total", 256));
  EXPECT_EQ(server.Stop(), 0);
}

TEST(StopTest, ALoadIsAbandoned) {
  const Rig rig;
  rig.Set("hold-loads");
  ServerProcess server = rig.Start(WithSample(), ServerProcess::Until::kListening);
  server.Signal(SIGTERM);
  server.AwaitLog("stopping");
  rig.Clear("hold-loads");
  EXPECT_EQ(server.Wait(), 0);
  EXPECT_THAT(server.output(), Not(HasSubstr("ready")));
}

void ExpectFatal(const char* fault, const char* cause, const Words& flags = {}) {
  const Rig rig;
  ServerProcess server = rig.Start(WithSample(flags));
  Client client(server.options());
  ASSERT_THAT(client.Gemv(SampleGemv()), IsOk());
  rig.Set(fault);
  std::array calls{StartGemv(client, SampleGemv()), StartGemv(client, SampleGemv(100))};
  for (auto& call : calls) EXPECT_THAT(call.get(), FailsWith(Code::kUnavailable, ""));
  EXPECT_THAT(server.AwaitLog("the device failed"), HasSubstr(cause));
  EXPECT_NE(server.Get("/readyz").status, 200);
  EXPECT_NE(Health(server), "SERVING");
  EXPECT_EQ(server.Wait(), 1);
}

TEST(FaultTest, AStickyErrorEndsTheServer) { ExpectFatal("fault", "a rigged fault"); }

TEST(FaultTest, AHungKernelEndsTheServer) {
  ExpectFatal("hold-lanes", "hung", {"--hang-timeout", "1"});
}

TEST(FaultTest, AnIllegalAccessOnCuda) {
  if (!MachineHasGpu()) GTEST_SKIP() << "this machine has no GPU";
  ExpectFatal("illegal-access", "illegal memory access", {"--device", "cuda"});
}

TEST(FaultTest, AnIdleServerNoticesToo) {
  const Rig rig;
  ServerProcess server = rig.Start(WithSample());
  rig.Set("idle-fault");
  EXPECT_EQ(server.Wait(), 1);
}

TEST(ClientTest, ARestartLosesNoCall) {
  const TempDir folder;
  const Words flags = WithSample({"--listen", "unix:" + (folder / "socket").string()});
  std::optional<ServerProcess> server(flags);
  const v1::GemvRequest request = SampleGemv();
  const std::string expected = Client(server->options()).Gemv(request).value().SerializeAsString();
  std::vector<std::jthread> callers;
  for (const bool unary : {false, true}) {
    callers.emplace_back([&, unary, address = server->address()](const std::stop_token& stop) {
      for (Client client({.address = address, .unary = unary}); !stop.stop_requested();) {
        const auto response = client.Gemv(request);
        ASSERT_THAT(response, IsOk());
        ASSERT_TRUE(response->SerializeAsString() == expected);
      }
    });
  }
  for (const int signal : {SIGTERM, SIGKILL, SIGTERM}) {
    server->Signal(signal);
    server->Wait();
    server.emplace(flags);
    for (const char* rpc : {R"(rpc="Gemv")", R"(rpc="Compute.Gemv")"}) {
      EXPECT_TRUE(Eventually([&] { return server->Metric("qlinear_requests_total", rpc) > 20; }));
    }
  }
}

TEST(ClientTest, ShortLivedClientsLeaveNoSocket) {
  const ServerProcess server(WithSample());
  const auto open_files = [&] {
    return std::distance(fs::directory_iterator(fmt::format("/proc/{}/fd", server.pid())), {});
  };
  const auto before = open_files();
  for (int i = 0; i < 200; ++i) {
    Client client(server.options());
    StartGemv(client, SampleGemv());
    std::this_thread::sleep_for(i * 2us);
  }
  EXPECT_TRUE(Eventually([&] { return open_files() <= before; }));
}

TEST(ClientTest, AFrozenOrMissingServerEndsInADeadline) {
  ServerProcess server(WithSample());
  Client client({.address = server.address(), .timeout = 200ms});
  ASSERT_THAT(client.Gemv(SampleGemv(), {.timeout = 60s}), IsOk());
  for (const int signal : {SIGSTOP, SIGKILL}) {
    server.Signal(signal);
    std::this_thread::sleep_for(100ms);
    EXPECT_THAT(client.Gemv(SampleGemv()), FailsWith(Code::kDeadlineExceeded, ""));
    EXPECT_THAT(client.ListLayers(), FailsWith(Code::kDeadlineExceeded, ""));
  }
}

}  // namespace
}  // namespace qlinear::test
