// Nothing that callers send takes the server down, or locks out those with a token.
#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/integration/harness.h"
#include "tests/support/abuse.h"

namespace qlinear::test {
namespace {

void ExpectServing(const ServerProcess& server, Client& client) {
  EXPECT_THAT(client.Gemv(SampleGemv()), IsOk());
  EXPECT_EQ(Health(server), "SERVING");
  for (const char* path : {"/healthz", "/readyz", "/metrics"})
    EXPECT_EQ(server.Get(path).status, 200) << path;
}

class StrangersTest : public testing::TestWithParam<Abuse> {
 protected:
  TempDir folder_;
  ServerProcess server_{WithSample(
      {"--token-file", WriteFile(folder_ / "token", "secret"), "--shutdown-timeout", "3600"})};
  ClientOptions member_{.address = server_.address(), .token = "secret", .retry = false};
};
INSTANTIATE_TEST_SUITE_P(, StrangersTest, testing::ValuesIn(Abuses()),
                         [](const auto& test) { return test.param.name; });

TEST_P(StrangersTest, LockNoOneOutAndDelayNoShutdown) {
  Client early(member_);
  ASSERT_THAT(early.Gemv(SampleGemv()), IsOk());
  const auto strangers = GetParam().Inflict(server_);
  ExpectServing(server_, early);
  Client late(member_);
  ExpectServing(server_, late);
  EXPECT_EQ(server_.Stop(), 0);
}

TEST(DescriptorsTest, ALowLimitLocksNoOneOut) {
  Words command = ServerCommand(WithSample());
  command.insert(command.begin(), {"sh", "-c", R"(ulimit -n 128 && exec "$@")", "sh"});
  const ServerProcess server(ServerProcess::Until::kReady, command);
  const auto grpc = Abuse{.connections = 200}.Inflict(server);
  const auto http = Abuse{.connections = 50, .http = true}.Inflict(server);
  Client client(server.options());
  ExpectServing(server, client);
}

TEST(OddTextTest, InARequestItGetsAnErrorAndStaysTextInTheLog) {
  ServerProcess server(WithSample({"--model-root", Checkpoints()}));
  Client client(server.options());
  for (const std::string& text : OddTexts()) {
    v1::GemvRequest by_model = SampleGemv();
    by_model.set_model(text);
    v1::LoadModelRequest by_pattern = LoadOf("m", "gguf/model");
    by_pattern.set_layers(text + "$x");
    v1::LoadModelRequest by_scheme = LoadOf("m", "gguf/model");
    by_scheme.set_quantize(text);
    const v1::GemvRequest by_layer = GemvOf(text, RandomTensor(1, 256));
    for (const absl::Status& status :
         {client.Gemv(by_layer).status(), client.Gemv(by_model).status(),
          client.Dequantize(DequantizeOf(text)).status(), client.ListLayers(text).status(),
          client.LoadModel(LoadOf(text, "gguf/model")).status(),
          client.LoadModel(LoadOf("m", text)).status(), client.LoadModel(by_pattern).status(),
          client.LoadModel(by_scheme).status(), client.UnloadModel(text),
          CallRaw(server, kGemvPath, by_layer.SerializeAsString()).status()}) {
      EXPECT_THAT(status.code(),
                  testing::AnyOf(Code::kInvalidArgument, Code::kNotFound, Code::kPermissionDenied))
          << Quoted(text) << status;
      EXPECT_TRUE(IsValidUtf8(status.message())) << Quoted(text);
    }
  }
  ExpectServing(server, client);
  EXPECT_EQ(server.Stop(), 0);
  std::istringstream log(server.output());
  for (std::string line; std::getline(log, line);)
    EXPECT_NE(nlohmann::json::parse(line).at("event"), "forged");
}

TEST(OddTextTest, InAFlagItGetsAnError) {
  const ServerProcess server(WithSample());
  for (const std::string& text : OddTexts()) {
    for (const char* flag : {"--model", "--quantize", "--token-file", "--device"}) {
      EXPECT_GT(RunCommand(ServerCommand(WithSample({flag, "/none/" + text}))).exit_code, 0)
          << flag << Quoted(text);
    }
    for (const Words& words : {Words{"--server", "unix:/none/" + text, "layers"},
                               Words{"--server", server.address(), "dequantize", text}}) {
      Words command{Program("qlinear")};
      command.insert(command.end(), words.begin(), words.end());
      EXPECT_EQ(RunCommand(command).exit_code, 1) << words.back() << Quoted(text);
    }
  }
}

}  // namespace
}  // namespace qlinear::test
