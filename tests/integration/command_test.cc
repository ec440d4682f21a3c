// The `qlinear` command, and `qlinear-server --check`.
#include <nlohmann/json.hpp>
#include <thread>

#include "client/cli/load_generator.h"
#include "client/cli/tensor_file.h"
#include "tests/integration/harness.h"
#include "tests/support/checkpoint_writer.h"

namespace qlinear::test {
namespace {

using nlohmann::json;

class CommandTest : public testing::Test {
 protected:
  std::string Run(Words words, int exit_code = 0) const {
    words.insert(words.begin(), {Program("qlinear"), "--server", server_.address()});
    const Outcome outcome = RunCommand(words);
    EXPECT_EQ(outcome.exit_code, exit_code) << outcome.output;
    return outcome.output;
  }

  TempDir folder_;
  ServerProcess server_{WithSample({"--model-root", Checkpoints()})};
  Client client_{server_.options()};
};

TEST_F(CommandTest, Layers) {
  EXPECT_THAT(Run({"layers"}), AllOf(HasSubstr(kUp), HasSubstr("int4_g128"), HasSubstr("silu")));
  EXPECT_EQ(json::parse(Run({"layers", "--json"})).at("layers").size(), 3);
  EXPECT_THAT(Run({"layers", "up|down"}), AllOf(HasSubstr(kDown), Not(HasSubstr("gate_proj"))));
  EXPECT_THAT(Run({"dequantize", "layers.0.mlp.up_proj"}, 1), HasSubstr(kUp));
}

TEST(CheckTest, AModelIsFoundByItsNameOnTheHub) {
  const TempDir home;
  const fs::path repository = home / "hub/models--owner--tiny";
  const auto check = [&](const char* name) {
    return RunCommand({"env", "-i", "HF_HOME=" + home.path().string(), Program("qlinear-server"),
                       "--check", "--json", "--model", name})
        .output;
  };
  EXPECT_THAT(check("owner/tiny"), HasSubstr("hf download owner/tiny"));
  CheckpointWriter writer;
  writer.Add("up.weight", "F32", {2, 2}, std::vector(4, 1.0F));
  writer.Add("odd.kernel", "F32", {2, 2}, std::vector(4, 1.0F));
  writer.Save(repository / "snapshots/abc", "{}");
  WriteFile(repository / "refs/main", "abc");
  for (const char* name : {"owner/tiny", "owner/tiny/model.safetensors"}) {
    const json report = json::parse(check(name));
    EXPECT_EQ(report.at("model"), "tiny");
    EXPECT_EQ(report.at("tensors").at("unknown"), json::array({"odd.kernel"}));
  }
}

TEST_F(CommandTest, GemvAndDequantizeUseBothKindsOfFile) {
  const v1::GemvRequest request = SampleGemv(3);
  for (const std::string extension : {".npy", ".safetensors"}) {
    const fs::path x = folder_ / ("x" + extension);
    const fs::path y = folder_ / ("y" + extension);
    WriteTensorFile(x, {{"x", request.input()}});
    Run({"gemv", kUp, "-i", x, "-o", y, "--output-dtype", "f32"});
    EXPECT_EQ(Exact(ReadTensorFile(y, "")), Exact(client_.Gemv(request).value().outputs(0)));
    Run({"dequantize", kUp, "-o", y});
    EXPECT_EQ(Exact(ReadTensorFile(y, "")), Exact(client_.Dequantize(DequantizeOf(kUp)).value()));
    EXPECT_THAT(Run({"gemv", kDown, "-i", x}, 1), HasSubstr("[M, 384]"));
  }
}

TEST_F(CommandTest, LeadingDimensionsAreKept) {
  v1::Tensor x = RandomTensor(6, 256);
  const v1::Tensor expected = client_.Gemv(GemvOf(kUp, x)).value().outputs(0);
  x.clear_shape();
  for (const int size : {2, 3, 256}) x.add_shape(size);
  for (const char* name : {"t.npy", "t.safetensors"}) {
    WriteTensorFile(folder_ / name, {{"x", x}});
    Run({"gemv", kUp, "-i", folder_ / name, "-o", folder_ / name, "--output-dtype", "f32"});
    const v1::Tensor y = ReadTensorFile(folder_ / name, "");
    EXPECT_THAT(y.shape(), ElementsAre(2, 3, 384));
    EXPECT_EQ(Exact(y), Exact(expected));
  }
}

TEST_F(CommandTest, ValuesThatDoNotFitAreRefused) {
  CheckpointWriter writer;
  writer.Add("wide", "F64", {1, 256}, std::vector(256, 1e300));
  writer.Add("large", "F64", {1, 256}, std::vector(256, 1e6));
  const fs::path x = WriteFile(folder_ / "x.safetensors", writer.Serialize());
  EXPECT_THAT(Run({"gemv", kUp, "-i", x, "--tensor", "wide"}, 1), HasSubstr("too large for F32"));
  EXPECT_THAT(Run({"gemv", kUp, "-i", x, "--tensor", "large", "--input-dtype", "f16"}, 1),
              HasSubstr("too large for --input-dtype"));
}

TEST_F(CommandTest, AnOutputIsReplacedWholeOrNotAtAll) {
  const fs::path file = WriteFile(folder_ / "out/y.safetensors", "old");
  const fs::path link = folder_ / "link.safetensors";
  fs::create_symlink("out/y.safetensors", link);
  fs::permissions(file, fs::perms::owner_read | fs::perms::owner_write);
  WriteTensorFile(folder_ / "x.npy", {{"x", RandomTensor(1, 256)}});

  Run({"gemv", kUp, kUp, "-i", folder_ / "x.npy", "-o", link}, 1);
  const Outcome full =
      RunCommand({"sh", "-c", R"(trap '' XFSZ; ulimit -f 8; exec "$@")", "sh", Program("qlinear"),
                  "--server", server_.address(), "dequantize", kUp, "-o", link});
  EXPECT_THAT(full.output, HasSubstr("File too large"));
  EXPECT_EQ(ReadFile(file), "old");
  EXPECT_EQ(std::ranges::distance(fs::directory_iterator(file.parent_path())), 1);

  Run({"dequantize", kUp, "-o", link});
  EXPECT_THAT(ReadTensorFile(file, "").shape(), ElementsAre(384, 256));
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(CommandTest, FeedForward) {
  const fs::path golden = Checkpoints() / kSample / "block.safetensors";
  Run({"feed-forward", kSampleBlock, "-i", golden, "--tensor", "x", "--output-dtype", "f32", "-o",
       folder_ / "y.npy"});
  EXPECT_LE(RelativeError(Exact(ReadTensorFile(folder_ / "y.npy", "")),
                          Exact(ReadTensorFile(golden, "y"))),
            1e-4);
}

TEST_F(CommandTest, VerifyAndBench) {
  EXPECT_THAT(Run({"verify"}), HasSubstr("agrees"));
  const json result = json::parse(
      Run({"bench", "--batch", "4", "--concurrency", "3", "--seconds", "0.3", "--json"}));
  EXPECT_GT(result.at("calls"), 0);
  EXPECT_THAT(Run({"bench", "--block", kSampleBlock, "--seconds", "0.3"}), HasSubstr("p99"));
}

TEST_F(CommandTest, LoadListAndUnload) {
  Run({"load", "gguf/model", "--name", "second", "--layers", "ffn"});
  EXPECT_THAT(Run({"models"}), AllOf(HasSubstr("sample"), HasSubstr("second")));
  Run({"unload", "second"});
  EXPECT_THAT(Run({"unload", "second"}, 1), HasSubstr("NOT_FOUND"));
}

TEST(LoadGeneratorTest, CallsThatEndTooLateAddNothingToTheRate) {
  const Rig rig;
  const ServerProcess server = rig.Start(WithSample());
  rig.Set("hold-lanes");
  const LoadPlan plan{.client = server.options(),
                      .calls = {Batched(SampleGemv()).calls(0)},
                      .warm_up = 1s,
                      .duration = 1ms};
  auto running = std::async(std::launch::async, RunLoad, plan);
  EXPECT_TRUE(Reaches(server, "qlinear_lanes_in_use", 1));
  std::this_thread::sleep_for(plan.warm_up + plan.duration);
  rig.Clear("hold-lanes");
  const LoadResult result = running.get();
  EXPECT_EQ(result.microseconds.size(), 1);
  EXPECT_EQ(result.calls_per_second(), 0);
}

TEST(CheckTest, DescribesACheckpointWithoutServingIt) {
  const Outcome outcome =
      RunCommand({Program("qlinear-server"), "--check", "--model", ModelOf("deepspeed")});
  EXPECT_EQ(outcome.exit_code, 0);
  EXPECT_THAT(outcome.output,
              AllOf(HasSubstr("tensor-core"), HasSubstr("general"), HasSubstr("2 layers")));
}

}  // namespace
}  // namespace qlinear::test
