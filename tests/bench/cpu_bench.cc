// Times the CPU back end beside llama.cpp's CPU code, with the same formats and threads.
#include <map>
#include <regex>

#include "base/error.h"
#include "base/machine.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/bench/llama_cpu.h"
#include "tests/bench/timing.h"
#include "tests/support/random.h"

namespace qlinear::bench {
namespace {

using namespace std::chrono_literals;

// Both sides rotate over this many weights, so that neither runs from the cache.
constexpr int64_t kRotatedWeights = int64_t{128} * 3 * 768 * 2048;

test::MatrixSpec SpecOf(const std::string& format) {
  using enum Element;
  const std::map<std::string, test::MatrixSpec> specs{
      {"q4_0", {.element = kU4, .group_columns = 32}},
      {"q8_0", {.element = kU8, .group_columns = 32}},
      {"q4_K", test::TwoLevelSpec(kU4, 32)},
      {"q6_K", test::TwoLevelSpec(kU6, 16)}};
  return specs.at(format);
}

class Work {
 public:
  explicit Work(const CpuProblem& problem)
      : problem_(problem),
        x_(test::Random(1).Normal(int64_t{problem.m} * problem.k)),
        up_(Copies(problem.n, problem.k)) {
    if (problem.top_k == 0) return;
    gate_ = Copies(problem.n, problem.k);
    down_ = Copies(problem.k, problem.n);
  }

  void operator()() {
    lane_->scratch().Reset();
    problem_.top_k == 0 ? RunLayer() : RunExperts();
    ++turn_;
  }

 private:
  using Matrices = std::vector<std::unique_ptr<Weights>>;

  Matrices Copies(int rows, int columns) {
    test::MatrixSpec spec = SpecOf(problem_.format);
    spec.rows = rows;
    spec.columns = columns;
    const QuantizedMatrix matrix = test::Random(1).Matrix(spec);
    const TiledMatrix tiled = Tile(matrix, backend_->tile_order());
    Matrices copies(problem_.copies);
    for (auto& copy : copies) copy = backend_->Upload(tiled);
    return copies;
  }

  InputRows Input(int first, int count) const {
    return {.data = reinterpret_cast<const uint8_t*>(&x_[int64_t{first} * problem_.k]),
            .count = count,
            .pitch = problem_.k,
            .type = FloatType::kF32};
  }

  OutputRows NewOutput(int rows, int columns) {
    return {lane_->scratch().Take(int64_t{4} * rows * columns), columns, FloatType::kF32};
  }

  void RunLayer() {
    const Product product{up_[turn_ % up_.size()].get(), Input(0, problem_.m),
                          NewOutput(problem_.m, problem_.n)};
    lane_->Run({.stages = {std::vector{product}}});
  }

  void RunExperts() {
    const int n = problem_.n;
    std::vector<Product> first;
    std::vector<Product> second;
    for (int row = 0; row < problem_.m; ++row) {
      for (int pick = 0; pick < problem_.top_k; ++pick) {
        const int expert = problem_.CopyOf(turn_, row, pick);
        const OutputRows hidden = NewOutput(1, 2 * n);
        first.push_back({gate_[expert].get(), Input(row, 1), hidden});
        first.push_back({up_[expert].get(), Input(row, 1), hidden.From(0, n)});
        const InputRows gated{.data = hidden.data,
                              .count = 1,
                              .pitch = 2 * n,
                              .type = FloatType::kF32,
                              .gate = {1, n, {Activation::kSilu}}};
        second.push_back({down_[expert].get(), gated, NewOutput(1, problem_.k)});
      }
    }
    lane_->Run({.stages = {std::move(first), std::move(second)}});
  }

  CpuProblem problem_;
  std::unique_ptr<Backend> backend_ = NewCpuBackend(problem_.threads);
  std::unique_ptr<Lane> lane_ = backend_->NewLane({.bytes = 16 * kMiB});
  std::vector<float> x_;
  Matrices up_;
  Matrices gate_;
  Matrices down_;
  int turn_ = 0;
};

// In turns, so that both meet the same neighbours on a shared host.
std::array<double, 2> MedianMicroseconds(const std::array<std::function<void()>, 2>& sides) {
  constexpr int kTurns = 15;
  std::array<std::vector<float>, 2> times;
  for (int turn = 0; turn < 2 * kTurns; ++turn) {
    // The warm-up outlasts the spinning of the other side's threads.
    const std::vector<float> some = TimeInMicroseconds(40ms, sides[turn % 2]);
    times[turn % 2].push_back(some[some.size() / 2]);
  }
  for (auto& side : times) std::ranges::sort(side);
  return {times[0][kTurns / 2], times[1][kTurns / 2]};
}

void Compare(CpuProblem problem, const std::regex& wanted) {
  const auto& [format, n, k, m, threads, copies, top_k] = problem;
  const std::string name = fmt::format("{}, {}{}×{}, M={}, {} threads", format,
                                       top_k > 0 ? "experts of " : "", n, k, m, threads);
  if (!std::regex_search(name, wanted)) return;
  problem.copies = static_cast<int>(kRotatedWeights / n / k / (top_k > 0 ? 3 : 1));
  Work work(problem);
  const auto [ours, theirs] = MedianMicroseconds({std::ref(work), LlamaCpuWork(problem)});
  fmt::print("{:<46}{:7.0f} µs, llama.cpp {:7.0f} µs: {:.2f}×\n", name, ours, theirs,
             theirs / ours);
}

int Main(const std::regex& wanted) {
  fmt::print("{}\n", NewCpuBackend(UsableCores())->hardware());
  for (const int threads : {1, UsableCores()}) {
    for (const int m : {1, 2, 4}) {
      Compare({.format = "q4_K", .n = 768, .k = 2048, .m = m, .threads = threads, .top_k = 8},
              wanted);
      for (const char* format : {"q4_K", "q6_K", "q4_0", "q8_0"})
        Compare({.format = format, .n = 4096, .k = 4096, .m = m, .threads = threads}, wanted);
    }
  }
  return 0;
}

}  // namespace
}  // namespace qlinear::bench

// usage: qlinear-cpu-bench [PATTERN]
int main(int argc, char** argv) {
  return qlinear::ExitCodeOf("qlinear-cpu-bench", [&] {
    return qlinear::bench::Main(std::regex(argc > 1 ? argv[1] : ""));
  });
}
