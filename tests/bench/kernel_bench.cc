// Times the server's own GEMV launch with a cold L2. docs/performance.md has the method.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <regex>

#include "kernels/cuda/cuda_lane.h"
#include "tests/bench/baselines.h"
#include "tests/support/random.h"

namespace qlinear::bench {
namespace {

using cuda::Check;
using enum Element;

struct Format {
  std::string name;
  test::MatrixSpec spec;
  FloatType input = FloatType::kF16;
};

std::vector<Format> AllFormats() {
  return {
      {"int4_g128", {.group_columns = 128}},
      {"int4_g128_zp", {.group_columns = 128, .zeros = true}},
      {"int4_g128_bf16", {.group_columns = 128, .scale_type = FloatType::kBF16}, FloatType::kBF16},
      {"int4_g64", {.group_columns = 64}},
      {"int4_pc", {}},
      {"w4afp8_g128", {.group_columns = 128}, FloatType::kE4M3},
      {"int8_pc", {kU8}},
      {"int8_g128", {.element = kU8, .group_columns = 128}},
      {"int2_g128", {.element = kU2, .group_columns = 128}},
      {"int3_g128", {.element = kU3, .group_columns = 128}},
      {"fp5_e2m2_pc", {kE2M2}},
      {"fp6_e2m3_pc", {kE2M3}},
      {"fp6_e3m2_pc", {kE3M2}},
      {"fp8_e4m3_pc", {kE4M3}},
      {"mxfp4", {.element = kE2M1, .group_columns = 32, .scale_type = FloatType::kE8M0}},
      {"nvfp4", {.element = kE2M1, .group_columns = 16, .scale_type = FloatType::kE4M3}},
      {"q4_0", {.group_columns = 32}},
      {"q8_0", {.element = kU8, .group_columns = 32}},
      {"q4_k", {.group_columns = 32, .scale_type = FloatType::kF32, .offsets = true}},
      {"q5_k",
       {.element = kU5, .group_columns = 32, .scale_type = FloatType::kF32, .offsets = true}},
      {"q6_k", {.element = kU6, .group_columns = 16, .scale_type = FloatType::kF32}},
      {"fp16", {kF16}},
      {"bf16", {kBF16}, FloatType::kBF16}};
}

struct Options {
  std::string formats = ".*";
  std::vector<std::pair<int, int>> shapes{{1024, 4096},  {2048, 7168},  {4096, 4096},
                                          {6144, 4096},  {4096, 14336}, {8192, 8192},
                                          {28672, 4096}, {8192, 28672}, {57344, 8192}};
  std::vector<int> batches{1, 4, 16};
  bool csv = false;
};

// Random panels, repeated down the matrix. Repeats change no timing, and save making them.
TiledMatrix RandomTiles(test::MatrixSpec spec, int rows, int columns) {
  spec.rows = int64_t{std::gcd(CeilDiv(rows, kPanelRows), 16)} * kPanelRows;
  spec.columns = columns;
  const TiledMatrix part = Tile(test::Random(1).Matrix(spec), TileOrder::kTensorCore);
  TiledMatrix whole{part.layout};
  const int64_t repeats = CeilDiv<int64_t>(rows, spec.rows);
  whole.block.reserve(repeats * part.block.size());
  const auto records = part.block.begin() + part.layout.records_at;
  for (int64_t i = 0; i < repeats; ++i)
    whole.block.insert(whole.block.end(), part.block.begin(), records);
  whole.layout.records_at = std::ssize(whole.block);
  for (int64_t i = 0; i < repeats; ++i)
    whole.block.insert(whole.block.end(), records, part.block.end());
  whole.layout.rows = rows;
  whole.layout.bias_at = whole.layout.bytes = std::ssize(whole.block);
  return whole;
}

// Copies of one block of device memory, enough to push each out of L2 before its next turn.
std::vector<cuda::DeviceMemory> MakeCopies(const uint8_t* block, int64_t bytes) {
  std::vector<cuda::DeviceMemory> copies(
      std::clamp<int64_t>(CeilDiv<int64_t>(400'000'000, bytes), 4, 128));
  for (cuda::DeviceMemory& copy : copies) {
    copy = cuda::AllocateOnDevice(bytes);
    Check(cudaMemcpy(copy.get(), block, bytes, cudaMemcpyDeviceToDevice), "copy");
  }
  Check(cudaDeviceSynchronize(), "copy");
  return copies;
}

// Microseconds for each launch: the median of 15 replays of one graph, after 3 warm-ups.
double TimeLaunches(const std::vector<cuda::DeviceMemory>& copies, cudaStream_t stream,
                    const std::function<void(const uint8_t*)>& launch) {
  launch(copies.front().get());  // Whatever is set up lazily cannot be captured.
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "capture");
  for (const cuda::DeviceMemory& copy : copies) launch(copy.get());
  Check(cudaStreamEndCapture(stream, &graph), "capture");
  Check(cudaGraphInstantiate(&replay, graph), "build a graph");

  std::array<cudaEvent_t, 2> events{};
  for (cudaEvent_t& event : events) Check(cudaEventCreate(&event), "create an event");
  std::array<float, 3 + 15> milliseconds{};
  for (float& time : milliseconds) {
    Check(cudaEventRecord(events[0], stream), "start the clock");
    Check(cudaGraphLaunch(replay, stream), "replay");
    Check(cudaEventRecord(events[1], stream), "stop the clock");
    Check(cudaStreamSynchronize(stream), "replay");
    Check(cudaEventElapsedTime(&time, events[0], events[1]), "read the clock");
  }
  for (cudaEvent_t event : events) cudaEventDestroy(event);
  cudaGraphExecDestroy(replay);
  cudaGraphDestroy(graph);
  std::sort(milliseconds.begin() + 3, milliseconds.end());
  return 1000.0 * milliseconds[3 + 7] / static_cast<double>(copies.size());
}

class KernelBench {
 public:
  explicit KernelBench(Options options) : options_(std::move(options)) {}

  void Run() {
    if (options_.csv) fmt::print("format,n,k,m,overlap,us\n");
    for (const Format& format : AllFormats()) {
      if (!std::regex_match(format.name, std::regex(options_.formats))) continue;
      for (const auto& [n, k] : options_.shapes) TimeShape(format, n, k);
      if (!options_.csv) PrintMeans();
    }
  }

 private:
  void TimeShape(const Format& format, int n, int k) {
    const cuda::CudaWeights weights(RandomTiles(format.spec, n, k), device_);
    const MatrixLayout& layout = weights.layout();
    const int most = std::ranges::max(options_.batches);
    const cuda::DeviceMemory y = cuda::AllocateOnDevice(int64_t{2} * most * n);
    const cuda::DeviceMemory scales = Upload(most, FloatType::kF32);
    cuda::StageJob stage = weights.StageJobFor({.type = format.input});
    const cuda::DeviceMemory x =
        Upload(int64_t{most} * stage.padded_columns, TypeOf(stage.operand));
    stage.staged = x.get();
    if (format.input == FloatType::kE4M3)
      stage.staged_scales = reinterpret_cast<float*>(scales.get());
    const auto job_for = [&](int m) {
      stage.input.count = m;
      return weights.GemvJobFor(stage, {y.get(), n, TypeOf(stage.operand)}, Activation::kIdentity);
    };
    const std::vector<cuda::DeviceMemory> copies =
        MakeCopies(job_for(1).matrix.codes, layout.bytes);
    const auto time = [&](const std::string& name, int m, bool overlap, const auto& launch) {
      const double us = TimeLaunches(copies, lane_.stream(), launch);
      if (options_.csv) fmt::print("{},{},{},{},{:d},{:.2f}\n", name, n, k, m, overlap, us);
      log_sums_[name][{overlap, m}] += std::log(us);
    };

    for (const bool overlap : {false, true}) {
      for (const int m : options_.batches) {
        time(format.name, m, overlap, [&](const uint8_t* copy) {
          cuda::GemvJob job = job_for(m);
          job.matrix = layout.ViewAt(copy);
          lane_.LaunchGemv(layout.format, stage.operand, {&job, 1}, overlap);
        });
        if (format.spec.element != kF16 || overlap) continue;
        time("fp16:cublas", m, false, [&](const uint8_t* copy) {
          LaunchCublas(copy, x.get(), y.get(), n, k, m, lane_.stream());
        });
      }
      time(format.name + ":read_only", 0, overlap, [&](const uint8_t* copy) {
        LaunchReadOnly(copy, layout.bytes, device_.multiprocessors, overlap && device_.can_overlap,
                       lane_.stream());
      });
    }
  }

  static cuda::DeviceMemory Upload(int64_t count, FloatType type) {
    const Bytes values = FloatArray::From(test::Random(2).Normal(count), type).bytes;
    return cuda::AllocateOnDevice(std::ssize(values), values.data());
  }

  void PrintMeans() {
    for (const auto& [name, sums] : std::exchange(log_sums_, {})) {
      fmt::print("{:<25}", name);
      for (const auto& [key, sum] : sums) {
        const auto [overlap, m] = key;
        fmt::print("  {}{}{:.2f} µs", overlap ? "overlap " : "",
                   m > 0 ? fmt::format("M={}: ", m) : "",
                   std::exp(sum / static_cast<double>(options_.shapes.size())));
      }
      fmt::print("\n");
    }
  }

  Options options_;
  cuda::Device device_ = cuda::Device::Describe(0);
  cuda::CudaLane lane_{device_, {.bytes = kMiB}};
  std::map<std::string, std::map<std::pair<bool, int>, double>> log_sums_;
};

int Main(int argc, char** argv) {
  Options options;
  CLI::App app("Times the GEMV kernels. Without --csv it prints geometric means over the shapes.");
  app.add_option("--formats", options.formats, "A regex for whole names");
  app.add_option("--shape", options.shapes, "N K; repeatable");
  app.add_option("--batches", options.batches)->delimiter(',')->check(CLI::Range(1, 4096));
  app.add_flag("--csv", options.csv, "One line for each measurement");
  CLI11_PARSE(app, argc, argv);
  KernelBench(options).Run();
  return 0;
}

}  // namespace
}  // namespace qlinear::bench

int main(int argc, char** argv) {
  return qlinear::ExitCodeOf("qlinear-kernel-bench",
                             [&] { return qlinear::bench::Main(argc, argv); });
}
