// The input is config.json, a zero byte, and a safetensors or GGUF file.
#include "server/checkpoint/schemes/gguf_blocks.h"
#include "server/model/loader.h"
#include "tests/fuzz/fuzzing.h"
#include "tests/support/gguf_writer.h"
#include "tests/support/packers.h"

namespace qlinear::test {
namespace {

std::vector<std::string> Seeds() {
  std::vector<std::string> seeds;
  for (const Packer& packer : Packers()) {
    for (int seed = 0; seed < 40; ++seed) {
      Random random(seed);
      const PackedLayer packed = packer.pack(random);
      if (packed.file.size() < 5000) seeds.push_back(packed.config + '\0' + packed.file);
    }
  }
  for (const auto& type : GgufTypes()) {
    const Bytes blocks = Random(0).Codes(int64_t{2} * type.block_bytes, 6);
    seeds.push_back(std::string("{}") + '\0' +
                    GgufFile("step35", {{"blk.0.ffn_up_exps.weight",
                                         static_cast<GgufType>(type.id),
                                         {2, 1, type.block_values},
                                         {blocks.begin(), blocks.end()}}}));
  }
  for (const std::string& text : OddTexts()) {
    seeds.push_back(fmt::format(R"({{"quantization_config": {{"quant_method": "{}"}}}})", text) +
                    seeds.front().substr(seeds.front().find('\0')));
    if (!IsValidUtf8(text)) continue;
    CheckpointWriter writer;
    writer.Add(text + ".qweight", "F32", {2, 4}, Random(0).Normal(8));
    seeds.push_back(std::string("{}") + '\0' + writer.Serialize());
  }
  CheckpointWriter experts;
  experts.Add("embed_tokens.weight", "F32", {2, 4}, Random(0).Normal(8));
  experts.Add("mlp.experts.gate_up_proj", "F32", {2, 4, 64}, Random(0).Normal(512));
  experts.Add("mlp.experts.down_proj_blocks", "U8", {2, 4, 1, 16}, Random(0).Codes(128, 8));
  experts.Add("mlp.experts.down_proj_scales", "U8", {2, 4, 1}, Random(0).Codes(8, 7));
  seeds.push_back(std::string(R"({"model_type": "gpt_oss"})") + '\0' + experts.Serialize());
  experts.Add("mlp.experts.down_proj", "F32", {2, 32, 4}, Random(0).Normal(256));
  for (const char* part : {"blocks", "scales"})
    experts.Remove(fmt::format("mlp.experts.down_proj_{}", part));
  seeds.push_back(std::string(R"({"model_type": "qwen3_moe"})") + '\0' + experts.Serialize());
  return seeds;
}

void Load(std::string_view input) {
  static const TempDir kFolder;
  const size_t end = std::min(input.find('\0'), input.size());
  const PackedLayer packed{.file = std::string(input.substr(std::min(end + 1, input.size()))),
                           .config = std::string(input.substr(0, end))};
  const LoadOptions options{.path = packed.Save(kFolder.path()),
                            .quantize = end % 2 == 0 ? "" : "int4-g64-asym"};
  ExpectNoSurprise(Catch([&] {
    InspectModel(options, input.size() % 2 == 0 ? TileOrder::kSimd : TileOrder::kTensorCore);
  }));
}

}  // namespace
}  // namespace qlinear::test

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  qlinear::test::PlantSeeds((*argv)[*argc - 1], qlinear::test::Seeds());
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  qlinear::test::Load({data, size});
  return 0;
}
