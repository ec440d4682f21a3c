// Replicas may hold different weights under one name.
#include "tests/integration/model_root.h"

namespace qlinear::test {
namespace {

class VersionsTest : public testing::Test {
 protected:
  Words Serving(const char* version) const {
    return {"--model", "m=" + (root_.path() / version).string(), "--model-root", root_.path()};
  }

  ClientOptions Both() const {
    return {.address = first_.address() + "," + second_.address(), .retry = false};
  }

  // Of enough calls to have met every replica.
  static std::set<std::string> ResultsOf(Client& client) {
    std::set<std::string> results;
    for (int i = 0; i < 20; ++i) results.insert(ResultOf(client));
    return results;
  }

  ModelRoot root_;
  Rig rig_;
  ServerProcess first_{Serving("v0")};
  ServerProcess second_ = rig_.Start(Serving("v0"));
  Client only_first_{first_.options()};
  Client only_second_{second_.options()};
  std::string old_result_ = ResultOf(only_first_);
};

TEST_F(VersionsTest, AClientKeepsItsVersionWhileAnyReplicaHasIt) {
  Client client(Both());
  const v1::GemvRequest in_pieces = SampleGemv(2000);
  const std::string whole = client.Gemv(in_pieces).value().outputs(0).data();
  ASSERT_THAT(only_second_.LoadModel(LoadOf("m", "v1")), IsOk());
  EXPECT_THAT(ResultsOf(client), ElementsAre(old_result_));
  EXPECT_TRUE(client.Gemv(in_pieces).value().outputs(0).data() == whole);
  for (int i = 0; i < 4; ++i) {
    EXPECT_EQ(Exact(client.Dequantize(DequantizeOf(kUp)).value()),
              Exact(only_first_.Dequantize(DequantizeOf(kUp)).value()));
  }
  ASSERT_THAT(only_first_.LoadModel(LoadOf("m", "v1")), IsOk());
  EXPECT_THAT(ResultsOf(client), ElementsAre(ResultOf(only_second_)));
}

TEST_F(VersionsTest, NewClientsAllChooseTheLatestLoadAndSaySo) {
  ASSERT_THAT(only_second_.LoadModel(LoadOf("m", "v1")), IsOk());
  for (const std::string& address : {Both().address, second_.address() + "," + first_.address()}) {
    Client client({.address = address});
    EXPECT_THAT(ResultsOf(client), ElementsAre(ResultOf(only_second_)));
  }
  EXPECT_THAT(RunCommand({Program("qlinear"), "--server", Both().address, "layers"}).output,
              AllOf(HasSubstr("replicas disagree"), HasSubstr(first_.address())));
  EXPECT_THAT(RunCommand({Program("qlinear"), "--server", Both().address, "models"}).output,
              AllOf(HasSubstr("at " + first_.address()), HasSubstr("/v0"),
                    HasSubstr("at " + second_.address()), HasSubstr("/v1")));
}

TEST_F(VersionsTest, APinnedClientNeverMovesOn) {
  Client client({.address = first_.address(), .pin = true});
  EXPECT_TRUE(ResultOf(client) == old_result_);
  ASSERT_THAT(only_first_.LoadModel(LoadOf("m", "v1")), IsOk());
  EXPECT_THAT(client.Gemv(SampleGemv()), FailsWith(Code::kFailedPrecondition, "pinned"));
  EXPECT_THAT(client.Dequantize(DequantizeOf(kUp)), FailsWith(Code::kFailedPrecondition, "pinned"));
  ASSERT_THAT(only_first_.LoadModel(LoadOf("m", "v0")), IsOk());
  EXPECT_TRUE(ResultOf(client) == old_result_);
}

TEST_F(VersionsTest, ALoadTakesEffectOnAllOrOnNone) {
  Client client(Both());
  rig_.Set("out-of-memory");
  EXPECT_THAT(client.LoadModel(LoadOf("m", "v1")),
              FailsWith(Code::kResourceExhausted, second_.address()));
  rig_.Clear("out-of-memory");
  rig_.Set("hold-loads");
  EXPECT_THAT(client.LoadModel(LoadOf("m", "v1"), {.timeout = 200ms}),
              FailsWith(Code::kDeadlineExceeded, ""));
  rig_.Clear("hold-loads");
  for (Client* one : {&only_first_, &only_second_}) EXPECT_TRUE(ResultOf(*one) == old_result_);

  // The name is taken until the servers have let go of the abandoned load.
  ASSERT_TRUE(Eventually([&] { return client.LoadModel(LoadOf("m", "v1")).ok(); }));
  EXPECT_FALSE(ResultOf(client) == old_result_);
  EXPECT_TRUE(ResultOf(only_first_) == ResultOf(only_second_));
}

TEST_F(VersionsTest, ALoadOfDifferentFilesIsRefused) {
  const ModelRoot other;
  fs::remove_all(other.path() / "v1");
  fs::rename(other.path() / "v0", other.path() / "v1");
  const ServerProcess third({"--model-root", other.path()});
  EXPECT_THAT(
      Client({.address = first_.address() + "," + third.address()}).LoadModel(LoadOf("m", "v1")),
      FailsWith(Code::kFailedPrecondition, "different files"));
  EXPECT_TRUE(ResultOf(only_first_) == old_result_);
}

}  // namespace
}  // namespace qlinear::test
