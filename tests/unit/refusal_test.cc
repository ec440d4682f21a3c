// What cannot be read exactly is refused, with the file, the tensor and the cause.
#include <absl/strings/str_replace.h>
#include <sys/stat.h>

#include "base/names.h"
#include "server/model/loader.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/gguf_writer.h"
#include "tests/support/testing.h"

namespace qlinear::test {
namespace {

class RefusalTest : public testing::Test {
 protected:
  RefusalTest() { writer_.AddGptq("up", matrix_); }

  // The message, less the folder.
  std::string Refusal() const {
    const absl::Status status =
        Catch([&] { InspectModel({.path = folder_.path()}, TileOrder::kSimd); });
    EXPECT_FALSE(absl::IsInternal(status)) << status;
    return absl::StrReplaceAll(status.message(), {{(folder_ / "").string(), ""}});
  }

  std::string RefusalWith(const std::string& config = GptqConfig(4, 32)) const {
    writer_.Save(folder_.path(), config);
    return Refusal();
  }

  std::string RefusalOfKeys(std::string_view keys) const {
    const char* sizes = Contains(keys, "compressed") ? "" : R"("bits": 4, "group_size": 32, )";
    return RefusalWith(fmt::format(R"({{"quantization_config": {{{}{}}}}})", sizes, keys));
  }

  std::string RefusalOfHeader(const std::string& header, size_t data_bytes) const {
    const uint64_t length = header.size();
    WriteFile(folder_ / "model.safetensors",
              std::string(reinterpret_cast<const char*>(&length), 8) + header +
                  std::string(data_bytes, 0));
    return Refusal();
  }

  TempDir folder_;
  QuantizedMatrix matrix_ = Random(1).Matrix({.rows = 16, .columns = 64, .group_columns = 32});
  CheckpointWriter writer_;
};

TEST_F(RefusalTest, TheUnchangedCheckpointLoads) { EXPECT_EQ(RefusalWith(), ""); }

TEST_F(RefusalTest, VariantsAreRefusedByName) {
  for (const auto& [keys, cause] : std::initializer_list<std::pair<const char*, const char*>>{
           {R"("checkpoint_format": "marlin")", R"("marlin" packing)"},
           {R"("is_marlin_format": true)", "Marlin"},
           {R"("format": "bitblas")", "bitblas"},
           {R"("pack_dtype": "int16")", "int16"},
           {R"("rotation": "hadamard")", "rotated"},
           {R"("quant_method": "hqq")", "hqq"},
           {R"("quant_method": "torchao")", "torchao"},
           {R"("quant_method": "exl2")", "exl2"},
           {R"("quant_method": "exl3")", "exl3"},
           {R"("mode": "mxfp8")", "mxfp8"},
           {R"("zero_point_offset": 1)", "zero_point_offset"},
           {R"("dynamic": {"up": {"weight_layout": "new"}})", "weight_layout"},
           {R"("quant_method": "fp8", "weight_scale_semantics": "log")", "log"},
           {R"("quant_method": "awq", "version": "gemv_fast")", "gemv_fast"},
           {R"("quant_method": "awq", "backend": "llm-awq")", "llm-awq"},
           {R"("quant_method": "auto-round", "packing_format": "auto_round:itrex")", "itrex"},
           {R"("quant_method": "compressed-tensors", "sparsity_config": {"format": "sparse-24"})",
            "sparse"},
           {R"("quant_method": "compressed-tensors", "transform_config": {"R1": {}})", "rotated"},
           {R"("quant_method": "compressed-tensors", "format": "marlin-24", )"
            R"("config_groups": {"all": {"targets": ["Linear"]}})",
            "marlin-24"},
       }) {
    EXPECT_THAT(RefusalOfKeys(keys),
                AllOf(HasSubstr(cause), HasSubstr("config.json"), HasSubstr(R"("up")")));
  }
}

TEST_F(RefusalTest, HarmlessKeysPass) {
  EXPECT_EQ(RefusalOfKeys(R"("damp_percent": 0.1, "static_groups": true, "new_layout": null, )"
                          R"("model_name_or_path": "a", "act_group_aware": true, "note": "hi")"),
            "");
}

TEST_F(RefusalTest, FormatsWithoutAConfigAreNamed) {
  writer_.Add("up.trellis", "I16", {1, 1, 4}, std::vector<int16_t>(4));
  EXPECT_THAT(RefusalWith("{}"), HasSubstr("EXL3"));
}

TEST_F(RefusalTest, EetqForAnotherGpu) {
  constexpr int kSide = 128;
  // Each channel's one extreme code, in the plain [K, N] of GPUs before SM75.
  Bytes codes(size_t{kSide} * kSide, 128);
  Random random(1);
  for (int n = 0; n < kSide; ++n) codes[random.Between(0, kSide - 1) * kSide + n] = 255;
  writer_ = {};
  writer_.Add("up.weight", "I8", {kSide, kSide}, codes);
  writer_.Add("up.weight_scales", "F32", {kSide}, std::vector(kSide, 1.0F));
  EXPECT_THAT(RefusalWith(R"({"quantization_config": {"quant_method": "eetq"}})"),
              HasSubstr("interleaved for another GPU"));
}

TEST_F(RefusalTest, AnotherGgufType) {
  WriteFile(
      folder_ / "model.gguf",
      GgufFile("llama", {{"blk.0.ffn_up.weight", GgufType{15}, {1, 256}, std::string(84, 0)}}));
  EXPECT_THAT(Refusal(),
              AllOf(HasSubstr("model.gguf"), HasSubstr("blk.0.ffn_up"), HasSubstr("Q8_K")));
}

TEST_F(RefusalTest, AShapeThatContradictsTheConfig) {
  EXPECT_THAT(RefusalWith(GptqConfig(4, 64)),
              HasSubstr(R"(model.safetensors: tensor "up.scales")"));
  EXPECT_THAT(RefusalWith(GptqConfig(8, 32)),
              HasSubstr(R"(model.safetensors: tensor "up.qweight")"));
}

TEST_F(RefusalTest, AGroupOutOfRange) {
  for (const int32_t group : {-1, 2}) {
    writer_.Add("up.g_idx", "I32", {64}, std::vector(64, group));
    EXPECT_THAT(RefusalWith(), AllOf(HasSubstr("up.g_idx"), HasSubstr("the groups are 0 to 1")));
  }
}

TEST_F(RefusalTest, AScaleOrBiasThatIsNotFinite) {
  writer_.Add("up.bias", "F32", {16}, std::vector(16, INFINITY));
  EXPECT_THAT(RefusalWith(), HasSubstr(R"(model.safetensors: tensor "up.bias")"));
  writer_.Add("up.scales", "F32", {2, 16}, std::vector(32, NAN));
  EXPECT_THAT(RefusalWith(), AllOf(HasSubstr("up.scales"), HasSubstr("NaN")));
}

TEST_F(RefusalTest, AMissingTensorOrAStrangeOne) {
  writer_.Add("up.pre_quant_scale", "F32", {64}, std::vector(64, 2.0F));
  EXPECT_THAT(RefusalWith(), AllOf(HasSubstr("up.pre_quant_scale"), HasSubstr("no part of")));
  writer_.Remove("up.qzeros");
  EXPECT_THAT(RefusalWith(), HasSubstr(R"("qzeros" is missing)"));
}

TEST_F(RefusalTest, AConfigThatIsMissingOrBroken) {
  EXPECT_THAT(RefusalWith("{}"), HasSubstr("says how it was quantized"));
  EXPECT_THAT(RefusalWith(R"({"a": 1,})"), HasSubstr("config.json: not valid JSON"));
  EXPECT_THAT(RefusalWith(std::string(100'000, '[')), HasSubstr("nested too deeply"));
  EXPECT_THAT(RefusalWith(GptqConfig(5, 32)), HasSubstr("5 is not supported"));
  EXPECT_THAT(RefusalWith(GptqConfig(4, 0)), HasSubstr("group size"));
}

TEST_F(RefusalTest, ARegexThatWouldTakeForever) {
  writer_.Repeat("up", std::string(60, 'a') + "b");
  EXPECT_THAT(RefusalOfKeys(R"("dynamic": {"(a|aa)+$": {}})"), HasSubstr("dynamic"));
}

TEST_F(RefusalTest, BrokenSafetensorsHeaders) {
  const auto entry = [](std::string_view name, std::string_view shape, int begin, int end) {
    return fmt::format(R"("{}": {{"dtype": "F32", "shape": [{}], "data_offsets": [{}, {}]}})", name,
                       shape, begin, end);
  };
  const std::string first = "{" + entry("a.weight", "1, 2", 0, 8);
  EXPECT_EQ(RefusalOfHeader(first + "}   ", 8), "");
  EXPECT_THAT(RefusalOfHeader(first + "}", 9), HasSubstr("1 bytes follow"));
  EXPECT_THAT(RefusalOfHeader(first + "," + entry("b", "2", 4, 12) + "}", 12),
              HasSubstr("overlaps"));
  EXPECT_THAT(RefusalOfHeader(first + "," + entry("a.weight", "2", 8, 16) + "}", 16),
              HasSubstr("also used"));
  EXPECT_THAT(RefusalOfHeader("{" + entry("a", "4294967296, 4294967296", 0, 0) + "}", 0),
              HasSubstr("do not fit"));
  EXPECT_THAT(RefusalOfHeader("{" + entry("a", "-1, -2", 0, 8) + "}", 8),
              HasSubstr("whole numbers"));
  EXPECT_THAT(RefusalOfHeader("[1]", 0), HasSubstr("not a safetensors file"));
}

TEST_F(RefusalTest, BrokenDownloads) {
  WriteFile(folder_ / "pytorch_model.bin", "");
  EXPECT_THAT(Refusal(), HasSubstr(".bin files are not read"));
  WriteFile(folder_ / "model-00001-of-00002.safetensors", writer_.Serialize());
  EXPECT_THAT(Refusal(), HasSubstr("model-00002-of-00002.safetensors: No such file"));
  ASSERT_EQ(mkfifo((folder_ / "model.safetensors").c_str(), 0600), 0);
  EXPECT_THAT(Refusal(), HasSubstr("not a regular file"));
  WriteFile(folder_ / "model.safetensors", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(Refusal(), HasSubstr("git lfs pull"));
}

}  // namespace
}  // namespace qlinear::test
