#include "kernels/cpu/cpu_backend.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "base/decode_size.h"
#include "base/machine.h"
#include "base/thread_pool.h"
#include "kernels/cpu/panel.h"

namespace qlinear {
namespace cpu {
namespace {

// About as much work as it takes to wake a thread.
constexpr int64_t kMultiplyAddsPerTask = int64_t{1} << 18;

// So many input rows stay in the cache while a task goes through its panels.
constexpr int kMaxPanelBatch = 16;

// Long enough for the next decode call to find the threads awake.
constexpr Duration kLinger = std::chrono::microseconds(100);

class CpuWeights final : public Weights {
 public:
  explicit CpuWeights(const TiledMatrix& matrix) : Weights(matrix.layout), block_(matrix.Block()) {}

  static MatrixView View(const Weights& weights) {
    return weights.layout().ViewAt(static_cast<const CpuWeights&>(weights).block_.data());
  }

 private:
  Bytes block_;
};

// A staged row's values, and then its run sums.
int64_t StagedPitch(const TileFormat& format) {
  return format.padded_columns() + format.padded_columns() / kRunColumns;
}

void StageRow(const InputRows& input, int row, const MatrixLayout& layout, float* to) {
  const std::span<float> staged(to, layout.format.padded_columns());
  const int source_row = input.SourceRow(row);
  const uint8_t* source = input.RowData(source_row);
  const std::span<float> values = staged.first(layout.columns);
  std::ranges::fill(staged.subspan(layout.columns), 0);
  if (const Gate& gate = input.gate; gate.stride == 0) {
    Widen(input.type, source, values);
  } else {
    for (int64_t k = 0; k < layout.columns; ++k) {
      values[k] = gate.formula(LoadAs<float>(source, k * gate.stride),
                               LoadAs<float>(source, k * gate.stride + gate.up_offset));
    }
  }
  if (input.scales != nullptr) {
    for (float& value : values) value *= input.scales[source_row];
  }
  if (!layout.position_of_column.empty()) {
    const std::vector<float> in_order(staged.begin(), staged.end());
    for (size_t k = 0; k < in_order.size(); ++k) staged[layout.position_of_column[k]] = in_order[k];
  }
  for (size_t run = 0; layout.format.has_offsets && run < staged.size() / kRunColumns; ++run) {
    const float* first = to + run * kRunColumns;
    to[staged.size() + run] = std::reduce(first, first + kRunColumns);
  }
}

void MultiplyPanels(const Product& product, const float* staged, int first_panel, int end_panel) {
  const TileFormat& format = product.weights->layout().format;
  const MatrixView matrix = CpuWeights::View(*product.weights);
  std::array<PanelColumn, kMaxPanelBatch> sums{};
  std::array<StagedRow, kMaxPanelBatch> input;
  for (int first = 0; first < product.input.count; first += kMaxPanelBatch) {
    const int batch = std::min(kMaxPanelBatch, product.input.count - first);
    for (int m = 0; m < batch; ++m) {
      const float* values = staged + (first + m) * StagedPitch(format);
      input[m] = {values, values + format.padded_columns()};
    }
    for (int panel = first_panel; panel < end_panel; ++panel) {
      MultiplyPanel(format, matrix, panel, std::span(input).first(batch), sums.data());
      const int first_row = panel * kPanelRows;
      const int rows = std::min(kPanelRows, matrix.rows - first_row);
      for (int m = 0; m < batch; ++m) {
        for (int i = 0; i < rows; ++i) {
          const float bias = matrix.bias == nullptr ? 0 : matrix.bias[first_row + i];
          sums[m][i] = Activate(product.activation, sums[m][i] * matrix.factor + bias);
        }
        Narrow(std::span(sums[m]).first(rows), product.output.type,
               product.output.At(first + m, first_row));
      }
    }
  }
}

class CpuLane final : public Lane {
 public:
  CpuLane(ThreadPool& pool, LaneOptions options)
      : pool_(pool),
        memory_(
            std::make_unique_for_overwrite<uint8_t[]>(options.bytes + options.scratch_bytes())) {
    shared_ = Arena({memory_.get(), static_cast<size_t>(options.bytes)});
    scratch_ = Arena({memory_.get() + options.bytes, static_cast<size_t>(options.scratch_bytes())});
  }

  void Run(const Steps& steps) override {
    for (const std::vector<Product>& products : steps.stages) {
      if (!products.empty()) Multiply(products);
    }
    for (const Mixture& mixture : steps.mixtures) Mix(mixture);
  }

  void Dequantize(const Weights& weights, int first_row, int rows, FloatType type,
                  uint8_t* output) override {
    const MatrixLayout& layout = weights.layout();
    const OutputRows to{output, layout.columns, type};
    const int first_panel = first_row / kPanelRows;
    pool_.ParallelFor(CeilDiv(first_row + rows, kPanelRows) - first_panel, [&](int64_t i) {
      const int panel = first_panel + static_cast<int>(i);
      std::vector<PanelColumn> decoded(layout.format.padded_columns());
      DecodePanel(layout.format, CpuWeights::View(weights), panel, decoded.data());
      std::vector<float> values(layout.columns);
      const int end = std::min(first_row + rows, (panel + 1) * kPanelRows);
      for (int row = std::max(first_row, panel * kPanelRows); row < end; ++row) {
        for (int k = 0; k < layout.columns; ++k) {
          const int position = layout.position_of_column.empty() ? k : layout.position_of_column[k];
          values[k] = decoded[position][row % kPanelRows] * layout.factor;
        }
        Narrow(values, type, to.At(row - first_row, 0));
      }
    });
  }

  bool Finished() override { return true; }

 private:
  struct Task {
    const Product* product;
    const float* staged;
    int first_panel;
    int end_panel;
  };

  void Multiply(std::span<const Product> products) {
    tasks_.clear();
    for (const Product& product : products) {
      const MatrixLayout& layout = product.weights->layout();
      const int64_t pitch = StagedPitch(layout.format);
      auto* staged = scratch_.Take<float>(product.input.count * pitch);
      for (int row = 0; row < product.input.count; ++row) {
        StageRow(product.input, row, layout, staged + row * pitch);
      }
      const int panels = CeilDiv(layout.rows, kPanelRows);
      const auto step =
          static_cast<int>(CeilDiv(kMultiplyAddsPerTask, kPanelRows * pitch * product.input.count));
      for (int first = 0; first < panels; first += step) {
        tasks_.push_back({&product, staged, first, std::min(first + step, panels)});
      }
    }
    pool_.ParallelFor(std::ssize(tasks_), [&](int64_t i) {
      const Task& task = tasks_[i];
      MultiplyPanels(*task.product, task.staged, task.first_panel, task.end_panel);
    });
  }

  static void Mix(const Mixture& mixture) {
    std::vector<float> sums;
    const Term* term = mixture.terms;
    for (int row = 0; row < mixture.rows; ++row) {
      sums.assign(mixture.columns, 0);
      for (int i = 0; i < mixture.terms_per_row; ++i, ++term) {
        if (term->row < 0) continue;
        const float* part = mixture.parts + int64_t{term->row} * mixture.columns;
        for (int n = 0; n < mixture.columns; ++n) sums[n] += term->weight * part[n];
      }
      Narrow(sums, mixture.output.type, mixture.output.At(row, 0));
    }
  }

  ThreadPool& pool_;
  std::unique_ptr<uint8_t[]> memory_;
  std::vector<Task> tasks_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : threads_(threads), helpers_(threads - 1, kLinger) {}

  std::string device() const override { return "cpu"; }
  std::string hardware() const override {
    return fmt::format("{} threads, {}", threads_, InstructionSet());
  }
  TileOrder tile_order() const override { return TileOrder::kSimd; }
  int rows_per_pass() const override { return kMaxDecodeRows; }
  bool ReturnsQuickly(int64_t multiply_adds) const override {
    return multiply_adds <= kMultiplyAddsPerTask;
  }

  MemoryUse memory() const override {
    const int64_t total = UsableMemory();
    return {total - AvailableMemory(), total};
  }

  std::unique_ptr<Weights> Upload(const TiledMatrix& matrix) override {
    return std::make_unique<CpuWeights>(matrix);
  }

  std::unique_ptr<Lane> NewLane(LaneOptions options) override {
    return std::make_unique<CpuLane>(helpers_, options);
  }

  std::shared_ptr<void> Pin(std::span<uint8_t> memory) override {
    return {memory.data(), [](void* /*nothing_to_undo*/) {}};
  }

 private:
  int threads_;
  ThreadPool helpers_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> NewCpuBackend(int threads) {
  return std::make_unique<cpu::CpuBackend>(threads);
}

}  // namespace qlinear
