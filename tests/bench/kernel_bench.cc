// Times the server's own launch of a product with a cold L2. docs/performance.md has the method.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <deque>
#include <functional>
#include <map>
#include <regex>

#include "kernels/cuda/cuda_lane.h"
#include "kernels/cuda/uploader.h"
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
      {"int4_g128_f32", {.group_columns = 128}, FloatType::kF32},
      {"int4_g128_act", {.group_columns = 128, .act_order = true}},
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
      {"q4_1", {.group_columns = 32, .offsets = true}},
      {"q5_0", {.element = kU5, .group_columns = 32}},
      {"q5_1", {.element = kU5, .group_columns = 32, .offsets = true}},
      {"q2_k", test::TwoLevelSpec(kU2, 16)},
      {"q3_k", test::TwoLevelSpec(kU3, 16)},
      {"q4_k", test::TwoLevelSpec(kU4, 32)},
      {"q5_k", test::TwoLevelSpec(kU5, 32)},
      {"q6_k", test::TwoLevelSpec(kU6, 16)},
      {"iq1_s", test::TwoLevelSpec(kCodebook2, 32)},
      {"iq1_m", test::TwoLevelSpec(kCodebook2, 8)},
      {"iq2_xxs", test::TwoLevelSpec(kCodebook3, 32)},
      {"iq2_s", test::TwoLevelSpec(kCodebook3, 16)},
      {"iq4_xs", test::TwoLevelSpec(kCodebook4, 32)},
      {"iq4_nl", {.element = kCodebook4, .group_columns = 32}},
      {"nf4", {.element = kWideCodebook4, .group_columns = 64, .scale_type = FloatType::kF32}},
      {"nf4_nested", test::TwoLevelSpec(kWideCodebook4, 64)},
      {"mlx_4bit", {.group_columns = 64, .offsets = true}},
      {"fp16", {kF16}},
      {"bf16", {kBF16}, FloatType::kBF16}};
}

using Shapes = std::vector<std::pair<int, int>>;

// The peers' figures are for these.
const Shapes kStandardShapes{{1024, 4096},  {2048, 7168},  {4096, 4096},
                             {6144, 4096},  {4096, 14336}, {8192, 8192},
                             {28672, 4096}, {8192, 28672}, {57344, 8192}};

// clang-format off
const Shapes kOtherShapes{
    {4608, 3584}, {37888, 3584}, {3584, 18944}, {152064, 3584},  // Qwen2.5-7B and its head
    {896, 4864},                                                 // Qwen2.5-0.5B
    {10240, 5120}, {5120, 8192}, {5120, 25600},                  // Qwen3-32B
    {4096, 3584}, {14336, 3584}, {3584, 14336},                  // Gemma-2-9B
    {2048, 16384}, {256000, 2048},                               // Gemma-2B and its head
    {21504, 5376},                                               // Gemma-3-27B
    {4672, 4544}, {18176, 4544}, {4544, 18176},                  // Falcon-7B
    {9216, 3072}, {3072, 8192},                                  // Phi-3-mini
    {10240, 2560}};                                              // Phi-2
// clang-format on

struct Options {
  std::string formats = ".*";
  Shapes shapes = kStandardShapes;
  std::vector<int> batches{1, 4, 16};
  bool csv = false;
};

using Copies = std::deque<cuda::CudaWeights>;

// Enough to push each out of L2 before its next turn.
int64_t CountCopies(int64_t bytes) {
  return std::clamp<int64_t>(CeilDiv<int64_t>(400'000'000, bytes), 4, 128);
}

// Random panels, repeated down the matrix. Repeats change no timing, and save making them.
Copies RandomCopies(test::MatrixSpec spec, int rows, int columns, const cuda::Device& device) {
  spec.rows = int64_t{std::gcd(CeilDiv(rows, kPanelRows), 16)} * kPanelRows;
  spec.columns = RoundUp(columns, spec.multiplier_span == 0 ? 1 : kMultipliedColumns);
  const QuantizedMatrix matrix = test::Random(1).Matrix(spec);
  const TiledMatrix part = Tile(matrix, TileOrder::kTensorCore);
  const Bytes block = part.Block();
  const int64_t repeats = CeilDiv<int64_t>(rows, spec.rows);
  MatrixLayout layout = part.layout;
  layout.rows = rows;
  layout.records_at *= repeats;
  layout.tables_at *= repeats;
  layout.bias_at = layout.bytes += layout.tables_at - part.layout.tables_at;
  const auto write = [&](const TiledMatrix::Sink& sink) {
    const std::span repeated = std::span(block).first(part.layout.tables_at);
    for (int64_t i = 0; i < repeats; ++i) sink(repeated.first(part.layout.records_at));
    for (int64_t i = 0; i < repeats; ++i) sink(repeated.subspan(part.layout.records_at));
    sink(std::span(block).subspan(repeated.size()));
  };
  const cuda::DeviceMemory original = cuda::Uploader().Upload({layout, write});
  Copies copies;
  while (std::ssize(copies) < CountCopies(layout.bytes)) {
    cuda::DeviceMemory copy = cuda::AllocateOnDevice(layout.bytes);
    Check(cudaMemcpy(copy.get(), original.get(), layout.bytes, cudaMemcpyDeviceToDevice), "copy");
    copies.emplace_back(layout, std::move(copy), device);
  }
  Check(cudaDeviceSynchronize(), "copy");
  return copies;
}

// Microseconds for each launch: the median of 15 replays of one graph, after 3 warm-ups.
double TimeLaunches(int64_t copies, cudaStream_t stream,
                    const std::function<void(int64_t copy)>& launch) {
  launch(0);  // Whatever is set up lazily cannot be captured.
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t replay = nullptr;
  Check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "capture");
  for (int64_t copy = 0; copy < copies; ++copy) launch(copy);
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
  return 1000.0 * milliseconds[3 + 7] / static_cast<double>(copies);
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
    const Copies copies = RandomCopies(format.spec, n, k, device_);
    const MatrixLayout& layout = copies.front().layout();
    const int most = RoundUp(std::ranges::max(options_.batches), cuda::kBatchTile);
    const cuda::DeviceMemory scales = Upload(most, FloatType::kF32);
    cuda::StageJob stage = copies.front().StageJobFor({.count = most, .type = format.input}, false);
    const FloatType type = TypeOf(stage.operand);
    const cuda::DeviceMemory x = Upload(stage.staged_bytes() / SizeOf(type), type);
    const cuda::DeviceMemory y = cuda::AllocateOnDevice(int64_t{most} * n * SizeOf(type));
    stage.staged = x.get();
    if (format.input == FloatType::kE4M3)
      stage.staged_scales = reinterpret_cast<float*>(scales.get());
    const auto job = [&](int64_t copy) {
      return copies[copy].ProductJobFor(stage, {y.get(), n, type}, Activation::kIdentity);
    };
    const auto time = [&](std::string_view suffix, int m, bool overlap, const auto& launch) {
      Record(format.name + std::string(suffix), layout, m, overlap,
             TimeLaunches(std::ssize(copies), lane_.stream(), launch));
    };

    for (const int m : options_.batches) {
      stage.input.count = m;
      const bool is_gemm = cuda::SuitsGemm({{{&copies.front(), stage.input}}});
      for (const bool overlap : {false, true}) {
        time("", m, overlap, [&](int64_t copy) {
          cuda::Jobs<cuda::ProductJob> jobs{.carried = {job(copy)}};
          lane_.launcher().Launch(
              {&layout.format, stage.operand, std::span(jobs.carried).first(1), is_gemm}, jobs,
              overlap);
        });
      }
      if (format.spec.element == kF16) {
        time(":cublas", m, false, [&](int64_t copy) {
          LaunchCublas(job(copy).matrix.codes, x.get(), y.get(), n, k, m, lane_.stream());
        });
      }
      // Act-order costs nothing but its staging.
      if (format.name == "int4_g128" || format.spec.act_order) {
        time(":staged", m, true, [&](int64_t copy) {
          lane_.scratch().Reset();
          const InputRows input{.data = x.get(), .count = m, .pitch = stage.padded_columns};
          const Product product{&copies[copy], input, {y.get(), n}};
          lane_.Run({.stages = {std::vector{product}}});
        });
      }
    }
    for (const bool overlap : {false, true}) {
      time(":read_only", 0, overlap, [&](int64_t copy) {
        LaunchReadOnly(job(copy).matrix.codes, layout.bytes, device_.multiprocessors,
                       overlap && device_.can_overlap, lane_.stream());
      });
    }
    if (format.name == "int4_g128_zp") TimeDequantize(format.name, copies);
  }

  // To F16. The outputs rotate too, so that L2 does not absorb the writes.
  void TimeDequantize(const std::string& name, const Copies& copies) {
    const MatrixLayout& layout = copies.front().layout();
    const int64_t bytes = int64_t{2} * layout.rows * layout.columns;
    const int64_t outputs = CountCopies(bytes);
    const cuda::DeviceMemory memory = cuda::AllocateOnDevice(outputs * bytes);
    Record(name + ":dequantize", layout, 0, false,
           TimeLaunches(std::ssize(copies), lane_.stream(), [&](int64_t copy) {
             const cuda::DequantizeArguments arguments = copies[copy].DequantizeArgumentsFor(
                 0, layout.rows, FloatType::kF16, memory.get() + copy % outputs * bytes);
             const cuda::KernelPlan plan = PlanDequantize(arguments);
             Launch(plan.kernel, plan.shape, &arguments, lane_.stream(), /*overlap=*/false);
           }));
  }

  void Record(const std::string& name, const MatrixLayout& layout, int m, bool overlap, double us) {
    if (options_.csv)
      fmt::print("{},{},{},{},{:d},{:.2f}\n", name, layout.rows, layout.columns, m, overlap, us);
    log_sums_[name][{overlap, m}] += std::log(us);
  }

  static cuda::DeviceMemory Upload(int64_t count, FloatType type) {
    const Bytes values = FloatArray::From(test::Random(2).Normal(count), type).bytes;
    return cuda::AllocateOnDevice(std::ssize(values), values.data());
  }

  void PrintMeans() {
    for (const auto& [name, sums] : std::exchange(log_sums_, {})) {
      fmt::print("{:<26}", name);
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
  cuda::CudaLane lane_{device_, {.bytes = 64 * kMiB}};
  std::map<std::string, std::map<std::pair<bool, int>, double>> log_sums_;
};

int Main(int argc, char** argv) {
  Options options;
  CLI::App app("Times the kernels. Without --csv it prints geometric means over the shapes.");
  app.add_option("--formats", options.formats, "A regex for whole names");
  app.add_option("--shape", options.shapes, "N K; repeatable");
  app.add_flag_callback(
      "--other-shapes", [&] { options.shapes = kOtherShapes; },
      "Twenty, from Qwen, Gemma, Falcon and Phi");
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
