#include "tests/bench/models.h"

#include <fmt/format.h>

#include "tests/support/checkpoint_writer.h"
#include "tests/support/files.h"
#include "tests/support/gguf_writer.h"

namespace qlinear::bench {

void WriteModel(const std::filesystem::path& folder) {
  test::Random random(1);
  test::CheckpointWriter writer;
  const auto add = [&](int copies, std::string_view pattern, int64_t n, int64_t k) {
    const auto name = [&](int i) { return fmt::format(fmt::runtime(pattern), i); };
    writer.AddGptq(name(0), random.Matrix({.rows = n, .columns = k, .group_columns = 128}));
    for (int i = 1; i < copies; ++i) writer.Repeat(name(0), name(i));
  };
  add(32, "square.{}", 4096, 4096);
  add(1, "tiny.{}", 16, 128);
  add(4, "llama.{}.gate_proj", 14336, 4096);
  add(4, "llama.{}.up_proj", 14336, 4096);
  add(4, "llama.{}.down_proj", 4096, 14336);
  add(128, "qwen.experts.{}.gate_proj", 768, 2048);
  add(128, "qwen.experts.{}.up_proj", 768, 2048);
  add(128, "qwen.experts.{}.down_proj", 2048, 768);
  writer.Save(folder, test::GptqConfig(4, 128));
}

void WriteQ4KExperts(const std::filesystem::path& file) {
  test::Random random(1);
  const auto type = test::GgufType::kQ4K;
  const std::string blocks = test::RandomGgufBlocks(random, type, int64_t{128} * 768 * 2048);
  test::WriteFile(
      file,
      test::GgufFile("qwen3moe", {{"blk.0.ffn_gate_exps.weight", type, {128, 768, 2048}, blocks},
                                  {"blk.0.ffn_up_exps.weight", type, {128, 768, 2048}, blocks},
                                  {"blk.0.ffn_down_exps.weight", type, {128, 2048, 768}, blocks}}));
}

}  // namespace qlinear::bench
