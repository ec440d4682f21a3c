// Times LoadModel on the real server, from the page cache. docs/performance.md has the method.
#include <CLI/CLI.hpp>
#include <fstream>
#include <functional>
#include <regex>

#include "base/error.h"
#include "base/machine.h"
#include "base/thread_pool.h"
#include "proto/wire.h"
#include "qlinear/client.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/random.h"
#include "tests/support/server_process.h"

namespace qlinear::bench {
namespace {

using namespace std::chrono_literals;
using test::CheckpointWriter;
using AddLayer =
    std::function<void(CheckpointWriter&, const std::string& name, int64_t n, int64_t k)>;

constexpr int kLlamaBlocks = 32;
constexpr int64_t kMemoryForAllBlocks = 48 * kKiB * kMiB;

struct Options {
  std::string device = "auto";
  std::string only;
  int blocks = UsableMemory() > kMemoryForAllBlocks ? kLlamaBlocks : 4;
};

AddLayer Gptq(bool act_order) {
  return [=](CheckpointWriter& writer, const std::string& name, int64_t n, int64_t k) {
    writer.AddGptq(name,
                   test::Random(1).Matrix(
                       {.rows = n, .columns = k, .group_columns = 128, .act_order = act_order}));
  };
}

// Any bytes are valid codes and zero points.
void AddAwq(CheckpointWriter& writer, const std::string& name, int64_t n, int64_t k) {
  test::Random random(1);
  writer.Add(name + ".qweight", "I32", {k, n / 8}, random.Codes(k * n / 2, 8));
  writer.Add(name + ".qzeros", "I32", {k / 128, n / 8}, random.Codes(k / 128 * n / 2, 8));
  writer.Add(name + ".scales", {k / 128, n},
             FloatArray::From(random.Normal(k / 128 * n), FloatType::kF16));
}

// Repeats a few rows, which saves drawing the others.
void AddDense(CheckpointWriter& writer, const std::string& name, int64_t n, int64_t k) {
  constexpr int64_t kRows = 8;
  const Bytes rows =
      test::Random(1).Matrix({.element = Element::kBF16, .rows = kRows, .columns = k}).codes;
  std::vector<uint8_t> all;
  all.reserve(n / kRows * rows.size());
  for (int64_t i = 0; i < n / kRows; ++i) all.insert(all.end(), rows.begin(), rows.end());
  writer.Add(name + ".weight", "BF16", {n, k}, all);
}

// One file for each block, and one for the dense head. A smaller model has a smaller head.
void WriteLlama(const test::fs::path& folder, int blocks, const AddLayer& add) {
  CheckpointWriter block;
  for (const auto& [name, n, k] : {std::tuple("self_attn.q_proj", 4096, 4096),
                                   {"self_attn.k_proj", 1024, 4096},
                                   {"mlp.up_proj", 14336, 4096},
                                   {"mlp.down_proj", 4096, 14336}}) {
    add(block, fmt::format("model.layers.000.{}", name), n, k);
  }
  block.Repeat("model.layers.000.self_attn.q_proj", "model.layers.000.self_attn.o_proj");
  block.Repeat("model.layers.000.self_attn.k_proj", "model.layers.000.self_attn.v_proj");
  block.Repeat("model.layers.000.mlp.up_proj", "model.layers.000.mlp.gate_proj");
  const std::string pattern = block.Serialize();
  const size_t header_bytes = sizeof(uint64_t) + LoadAs<uint64_t>(pattern.data());

  ThreadPool(UsableCores() - 1).ParallelFor(blocks + 1, [&](int64_t i) {
    const test::fs::path path =
        folder / fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, blocks + 1);
    if (i == 0) {
      CheckpointWriter head;
      AddDense(head, "lm_head", int64_t{128256} / kLlamaBlocks * blocks, 4096);
      test::WriteFile(path, head.Serialize());
      return;
    }
    std::ofstream(path) << std::regex_replace(pattern.substr(0, header_bytes),
                                              std::regex("layers.000"),
                                              fmt::format("layers.{:03}", i - 1))
                        << std::string_view(pattern).substr(header_bytes);
  });
}

// Small experts, so that what each layer costs is not hidden by its bytes.
void WriteExperts(const test::fs::path& folder, int layers) {
  CheckpointWriter writer;
  const auto name = [](int i) {
    return fmt::format("model.layers.{}.mlp.experts.{}.{}_proj", i / 3 / 100, i / 3 % 100,
                       std::array{"gate", "up", "down"}.at(i % 3));
  };
  Gptq(false)(writer, name(0), 256, 256);
  for (int i = 1; i < layers; ++i) writer.Repeat(name(0), name(i));
  test::WriteFile(folder / "model.safetensors", writer.Serialize());
}

void Measure(const Options& options, const std::string& name, const std::string& config,
             const std::function<void(const test::fs::path&)>& write,
             const std::string& quantize = "") {
  if (!std::regex_search(name, std::regex(options.only))) return;
  const test::TempDir root;
  test::WriteFile(root / "model/config.json", config);
  write(root / "model");
  double bytes = 0;
  for (const auto& file : test::fs::directory_iterator(root / "model"))
    bytes += static_cast<double>(file.file_size());

  const test::ServerProcess server({"--device", options.device, "--model-root", root.path()});
  const int64_t empty = PeakMemory(server.pid());
  v1::LoadModelRequest load;
  load.set_path("model");
  load.set_quantize(quantize);
  const Time start = Clock::now();
  const absl::StatusOr<v1::ModelInfo> model =
      Client(server.options()).LoadModel(load, {.timeout = 10min});
  const double seconds = InSeconds(Clock::now() - start);
  ThrowIfError(model.status());
  fmt::print("{:<24} {:7.2f} {:7.2f} {:7.2f} {:10} {:10} {:10.2f}\n", name, bytes / 1e9, seconds,
             bytes / 1e9 / seconds, empty / kMiB, PeakMemory(server.pid()) / kMiB,
             static_cast<double>(model->bytes()) / 1e9);
  std::ignore = std::fflush(stdout);
}

int Main(int argc, char** argv) {
  Options options;
  CLI::App app("Writes checkpoints of Llama-3-8B's shapes, and times how a server loads them.");
  app.option_defaults()->always_capture_default();
  app.add_option("--device", options.device);
  app.add_option("--only", options.only, "A regex for the rows to measure");
  app.add_option("--blocks", options.blocks, "The real model has 32")->check(CLI::Range(1, 999));
  CLI11_PARSE(app, argc, argv);

  fmt::print("{:<24} {:>7} {:>7} {:>7} {:>10} {:>10} {:>10}\n", "load", "GB", "s", "GB/s",
             "MiB before", "peak MiB", "GB loaded");
  const auto llama = [&](const AddLayer& add) {
    return
        [&options, add](const test::fs::path& folder) { WriteLlama(folder, options.blocks, add); };
  };
  const std::string gptq = test::GptqConfig(4, 128);
  Measure(options, "GPTQ", gptq, llama(Gptq(false)));
  Measure(options, "GPTQ, act-order", gptq, llama(Gptq(true)));
  Measure(options, "AWQ",
          R"({"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128}})",
          llama(AddAwq));
  Measure(options, "BF16 to int4-g128", "{}", llama(AddDense), "int4-g128");
  for (const int layers : {5'100, 10'200, 20'400}) {
    Measure(options, fmt::format("{} expert layers", layers), gptq,
            [&](const test::fs::path& folder) { WriteExperts(folder, layers); });
  }
  return 0;
}

}  // namespace
}  // namespace qlinear::bench

int main(int argc, char** argv) {
  qlinear::TuneGrpc();
  return qlinear::ExitCodeOf("qlinear-load-bench",
                             [&] { return qlinear::bench::Main(argc, argv); });
}
