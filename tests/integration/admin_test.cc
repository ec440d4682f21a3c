// Models come and go while the server runs.
#include <thread>

#include "tests/integration/model_root.h"

namespace qlinear::test {
namespace {

class SwapTest : public DeviceTest {};
QLINEAR_ON_EACH_DEVICE(SwapTest);

TEST_P(SwapTest, EachCallSeesTheOldWeightsOrTheNew) {
  const ModelRoot root;
  const ServerProcess server({"--device", GetParam(), "--model-root", root.path()});
  Client client(server.options());
  std::set<std::string> results;
  for (const char* path : {"v0", "v1"}) {
    ASSERT_THAT(client.LoadModel(LoadOf("m", path)), IsOk());
    results.insert(ResultOf(client));
  }
  ASSERT_EQ(results.size(), 2);

  std::vector<std::jthread> callers(3);
  for (std::jthread& caller : callers) {
    caller = std::jthread([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) ASSERT_TRUE(results.contains(ResultOf(client)));
    });
  }
  for (int i = 0; i < 30; ++i)
    EXPECT_THAT(client.LoadModel(LoadOf("m", i % 2 == 0 ? "v0" : "v1")), IsOk());
}

TEST_P(SwapTest, AcceptedCallsOutliveAnUnload) {
  const Rig rig;
  const ServerProcess server = rig.Start(WithSample({"--device", GetParam(), "--lanes", "1"}));
  Client client(server.options());
  const std::string expected = ResultOf(client);
  auto calls = HoldOneCallAndQueueAnother(rig, server, client, SampleGemv(4));
  ASSERT_THAT(client.UnloadModel("sample"), IsOk());
  EXPECT_THAT(client.Gemv(SampleGemv()), FailsWith(Code::kNotFound, ""));
  rig.Clear("hold-lanes");
  for (auto& call : calls) EXPECT_TRUE(call.get().value().outputs(0).data() == expected);
  EXPECT_THAT(server.Get("/metrics").body, Not(HasSubstr("sample")));
}

class AdminTest : public testing::Test {
 protected:
  ModelRoot root_;
  Rig rig_;
  ServerProcess server_ =
      rig_.Start({"--model", "m=" + (root_.path() / "v0").string(), "--model-root", root_.path()});
  Client client_{server_.options()};
  std::string first_result_ = ResultOf(client_);
};

TEST_F(AdminTest, ModelsAreListedAndNamed) {
  EXPECT_EQ(client_.LoadModel(LoadOf("", "v1")).value().name(), "v1");
  EXPECT_EQ(client_.ListModels().value().models_size(), 2);
  EXPECT_THAT(client_.Gemv(SampleGemv()), FailsWith(Code::kInvalidArgument, "name a model"));
  EXPECT_THAT(client_.LoadModel(LoadOf("a\"b", "v1")),
              FailsWith(Code::kInvalidArgument, "letters"));
  EXPECT_THAT(client_.UnloadModel("v1"), IsOk());
  EXPECT_THAT(client_.UnloadModel("v1"), FailsWith(Code::kNotFound, "v1"));
}

TEST_F(AdminTest, AFailedLoadLeavesTheOldModel) {
  rig_.Set("full");
  EXPECT_THAT(client_.LoadModel(LoadOf("m", "v1")),
              FailsWith(Code::kResourceExhausted, "bytes on cpu, and 1000 are free"));
  rig_.Clear("full");
  rig_.Set("out-of-memory");
  EXPECT_THAT(client_.LoadModel(LoadOf("m", "v1")),
              FailsWith(Code::kResourceExhausted, "out of device memory"));
  fs::resize_file(root_.path() / "v1/model.safetensors", 1000);
  EXPECT_THAT(client_.LoadModel(LoadOf("m", "v1")), FailsWith(Code::kInvalidArgument, "truncated"));
  EXPECT_TRUE(ResultOf(client_) == first_result_);
  EXPECT_EQ(Health(server_), "SERVING");
}

TEST_F(AdminTest, APathsNameDoesNotReplaceAnotherPathsModel) {
  fs::create_directory(root_.path() / "other");
  fs::copy(root_.path() / "v1", root_.path() / "other/m");
  EXPECT_THAT(client_.LoadModel(LoadOf("", "other/m")),
              FailsWith(Code::kFailedPrecondition, "give that name to replace it"));
  EXPECT_TRUE(ResultOf(client_) == first_result_);
  for (const char* name : {"m", ""})
    EXPECT_THAT(client_.LoadModel(LoadOf(name, "other/m")), IsOk());
}

TEST_F(AdminTest, FilesDoNotMatterAfterTheLoad) {
  fs::resize_file(root_.path() / "v0/model.safetensors", 0);
  fs::remove_all(root_.path() / "v0");
  EXPECT_TRUE(ResultOf(client_) == first_result_);
  EXPECT_THAT(client_.Dequantize(DequantizeOf(kUp)), IsOk());
}

TEST_F(AdminTest, CallsAreServedDuringALoad) {
  rig_.Set("hold-loads");
  auto load = std::async(std::launch::async, [&] { return client_.LoadModel(LoadOf("m", "v1")); });
  EXPECT_TRUE(Reaches(server_, "qlinear_open_rpcs", 2));
  EXPECT_TRUE(ResultOf(client_) == first_result_);
  EXPECT_THAT(client_.ListModels(), IsOk());
  rig_.Clear("hold-loads");
  EXPECT_THAT(load.get(), IsOk());
  EXPECT_FALSE(ResultOf(client_) == first_result_);
}

TEST_F(AdminTest, NothingOutsideTheRootIsRead) {
  const fs::path outside = root_.path().string() + "-sibling";
  fs::copy(root_.path() / "v0", outside);
  fs::create_symlink(outside, root_.path() / "folder-link");
  for (const char* file : {"model.safetensors", "config.json"}) {
    fs::copy(outside, root_.path() / file);
    fs::remove(root_.path() / file / file);
    fs::create_symlink(outside / file, root_.path() / file / file);
  }
  WriteFile(root_.path() / "index/model.safetensors.index.json",
            R"({"weight_map": {"a": "../../root-sibling/model.safetensors"}})");
  WriteFile(root_.path() / "cache/refs/main", "../../../root-sibling");
  fs::create_directory(root_.path() / "cache/snapshots");
  for (const std::string& path : Words{outside, "../root-sibling", "../missing", "folder-link",
                                       "model.safetensors", "config.json", "index", "cache"}) {
    EXPECT_THAT(client_.LoadModel(LoadOf("m", path)),
                FailsWith(Code::kPermissionDenied, "outside the model root"))
        << path;
  }
}

TEST(NoRootTest, LoadModelIsOff) {
  const ServerProcess server(WithSample());
  EXPECT_THAT(Client(server.options()).LoadModel(LoadOf("m", ModelOf(kSample))),
              FailsWith(Code::kFailedPrecondition, "--model-root"));
}

}  // namespace
}  // namespace qlinear::test
