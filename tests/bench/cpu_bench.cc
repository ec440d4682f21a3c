// Times the CPU back end beside OpenBLAS on the dequantized weights, with the same threads.
#include <cblas.h>

#include "base/error.h"
#include "base/machine.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/bench/timing.h"
#include "tests/support/random.h"

namespace qlinear::bench {
namespace {

using namespace std::chrono_literals;

// Both sides rotate over copies of this many bytes, so that neither runs from the cache.
constexpr int64_t kRotatedBytes = 400'000'000;

// `work` takes the index of a copy.
double MedianMicroseconds(int64_t copies, const auto& work) {
  int64_t turn = 0;
  const std::vector<float> times = TimeInMicroseconds(300ms, [&] { work(turn++ % copies); });
  return times[times.size() / 2];
}

void TimeShape(int threads, int n, int k) {
  test::Random random(1);
  const QuantizedMatrix matrix = random.Matrix({.rows = n, .columns = k, .group_columns = 128});
  const std::unique_ptr<Backend> backend = NewCpuBackend(threads);
  const TiledMatrix tiled = Tile(matrix, backend->tile_order());
  std::vector<std::unique_ptr<Weights>> copies(CeilDiv(kRotatedBytes, tiled.layout.bytes));
  for (auto& copy : copies) copy = backend->Upload(tiled);
  const std::unique_ptr<Lane> lane = backend->NewLane({.bytes = kMiB});
  const std::vector<float> x = random.Normal(k);
  std::vector<float> y(n);
  const double ours = MedianMicroseconds(std::ssize(copies), [&](int64_t copy) {
    const Product product{copies[copy].get(),
                          {.data = reinterpret_cast<const uint8_t*>(x.data()),
                           .count = 1,
                           .pitch = k,
                           .type = FloatType::kF32},
                          {reinterpret_cast<uint8_t*>(y.data()), n, FloatType::kF32}};
    lane->scratch().Reset();
    lane->Multiply({&product, 1});
  });

  std::vector<float> weights(int64_t{n} * k);
  lane->Dequantize(*copies.front(), 0, n, FloatType::kF32,
                   reinterpret_cast<uint8_t*>(weights.data()));
  const std::vector dense(CeilDiv(kRotatedBytes, 4 * std::ssize(weights)), weights);
  openblas_set_num_threads(threads);
  const double theirs = MedianMicroseconds(std::ssize(dense), [&](int64_t copy) {
    cblas_sgemv(CblasRowMajor, CblasNoTrans, n, k, 1, dense[copy].data(), k, x.data(), 1, 0,
                y.data(), 1);
  });
  fmt::print("{:<22} {:>5}×{:<5} {:8.0f} µs, OpenBLAS {:6.0f} µs: {:.1f}×\n", backend->hardware(),
             n, k, ours, theirs, theirs / ours);
}

int Main() {
  for (const int threads : {1, UsableCores()}) {
    for (const auto& [n, k] : {std::pair(1024, 4096), {4096, 4096}, {4096, 14336}}) {
      TimeShape(threads, n, k);
    }
  }
  return 0;
}

}  // namespace
}  // namespace qlinear::bench

int main() { return qlinear::ExitCodeOf("qlinear-cpu-bench", qlinear::bench::Main); }
