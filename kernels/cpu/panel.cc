#include "kernels/cpu/panel.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <utility>

// Highway compiles the rest of this file once for each instruction set. Older ones than AVX2 share
// its portable code, and newer ones than AVX-512 add nothing that it uses.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | (HWY_AVX3 - 1))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/panel.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/parameters-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qlinear::cpu::HWY_NAMESPACE {

// Unrolled, a fragment's shifts are constants. With sanitizers that takes many minutes to compile.
constexpr int kUnrolled = HWY_IS_SANITIZER || HWY_MAX_BYTES < 32 ? 1 : kFragmentCodes;
constexpr int kFragmentRuns = kFragmentCodes / kRunColumns;

// The columns of one fragment, decoded.
using Chunk = std::span<PanelColumn, kFragmentCodes>;

// Walks along a panel's weights, a fragment at a time.
template <Element kElement>
class PanelDecoder {
 public:
  PanelDecoder(const TileFormat& format, const MatrixView& matrix, int panel)
      : parameters_(format, matrix, panel),
        format_(format),
        tables_(matrix.tables),
        words_(reinterpret_cast<const uint32_t*>(matrix.codes) +
               int64_t{panel} * format.tiles * 2 * kChunkWords) {}

  void DecodeNext(Chunk weights) {
    for (size_t row = 0; row < kPanelRows; row += hn::Lanes(Floats())) {
#pragma GCC unroll kUnrolled
      for (int i = 0; i < kFragmentCodes; ++i)
        hn::StoreU(Decode<kElement>(words_ + row, i, hn::Zero(Floats()), tables_), Floats(), &weights[i][row]);
    }
    Advance();
    const int in_one_span = std::gcd(format_.finest_span(), kFragmentCodes);
    for (int first = 0; !kInfo.is_dense() && first < kFragmentCodes; first += in_one_span) {
      const Parameters& parameters = parameters_.Next(in_one_span);
      for (PanelColumn& column : weights.subspan(first, in_one_span)) {
        Fill(column, [&](size_t row) HWY_ATTR {
          return hn::MulAdd(hn::Sub(At(column, row), At(parameters.zeros, row)), At(parameters.scales, row),
                            format_.has_offsets ? At(parameters.offsets, row) : hn::Zero(Floats()));
        });
      }
    }
  }

  // For spans of whole runs. The weights never leave the registers, and a scale meets a run's sum.
  template <int kBatch>
  HWY_INLINE void MultiplyNext(const StagedRow* input, int first, PanelColumn* sums) {
    std::array<const Parameters*, kFragmentRuns> runs{};
    for (int run = 0; !kInfo.is_dense() && run < kFragmentRuns; ++run) runs[run] = &parameters_.Next(kRunColumns);
    for (size_t row = 0; row < kPanelRows; row += hn::Lanes(Floats())) {
      Sums<kBatch> totals = Zeros<kBatch>();
#pragma GCC unroll kUnrolled
      for (int run = 0; run < kFragmentRuns; ++run) {
        const auto zeros = kInfo.is_integer() ? At(runs[run]->zeros, row) : hn::Zero(Floats());
        const Sums<kBatch> products = MultiplyRun<kBatch>(input, first, run, row, zeros);
        const auto scales = kInfo.is_dense() ? hn::Set(Floats(), 1) : At(runs[run]->scales, row);
        for (int m = 0; m < kBatch; ++m) totals[m] = hn::MulAdd(products[m], scales, totals[m]);
      }
      for (int run = 0; !kInfo.is_dense() && format_.has_offsets && run < kFragmentRuns; ++run) {
        for (int m = 0; m < kBatch; ++m) {
          const auto run_sum = hn::Set(Floats(), input[m].run_sums[first / kRunColumns + run]);
          totals[m] = hn::MulAdd(At(runs[run]->offsets, row), run_sum, totals[m]);
        }
      }
      for (int m = 0; m < kBatch; ++m) hn::StoreU(hn::Add(At(sums[m], row), totals[m]), Floats(), &sums[m][row]);
    }
    Advance();
  }

 private:
  static constexpr ElementInfo kInfo = InfoOf(kElement);
  static constexpr int kChunkWords = TileWords(kInfo.bits) / 2;

  template <int kBatch>
  using Sums = std::array<hn::Vec<Floats>, kBatch>;

  template <int kBatch>
  static HWY_INLINE Sums<kBatch> Zeros() {
    Sums<kBatch> sums;
    for (auto& sum : sums) sum = hn::Zero(Floats());
    return sums;
  }

  // Even and odd columns have a chain each, which hides the latency of the additions.
  template <int kBatch>
  HWY_INLINE Sums<kBatch> MultiplyRun(const StagedRow* input, int first, int run, size_t row, hn::Vec<Floats> zeros) const {
    std::array chains{Zeros<kBatch>(), Zeros<kBatch>()};
#pragma GCC unroll kUnrolled
    for (int i = 0; i < kRunColumns; ++i) {
      const int index = run * kRunColumns + i;
      const auto weights = Decode<kElement>(words_ + row, index, zeros, tables_);
      for (int m = 0; m < kBatch; ++m) {
        const float* x = input[m].values + first;
        chains[i % 2][m] = hn::MulAdd(weights, hn::Set(Floats(), x[index]), chains[i % 2][m]);
      }
    }
    for (int m = 0; m < kBatch; ++m) chains[0][m] = hn::Add(chains[0][m], chains[1][m]);
    return chains[0];
  }

  // The processor's own prefetching stops at the end of each page.
  void Advance() {
    constexpr int kWordsAhead = 512;
    for (int i = 0; i < kChunkWords; i += kPanelRows) __builtin_prefetch(words_ + kWordsAhead + i);
    words_ += kChunkWords;
  }

  ParameterReader parameters_;
  const TileFormat& format_;
  const Tables* tables_;
  const uint32_t* words_;
};

template <Element kElement, int kBatch>
HWY_NOINLINE void MultiplyInRegisters(const TileFormat& format, const MatrixView& matrix, int panel, const StagedRow* input, PanelColumn* sums) {
  PanelDecoder<kElement> decoder(format, matrix, panel);
  for (int first = 0; first < format.padded_columns(); first += kFragmentCodes)
    decoder.template MultiplyNext<kBatch>(input, first, sums);
}

void AddProduct(Chunk weights, const float* x, PanelColumn& sums) {
  Fill(sums, [&](size_t row) HWY_ATTR {
    auto even = hn::Zero(Floats());
    auto odd = even;
    for (int i = 0; i < kFragmentCodes; i += 2) {
      even = hn::MulAdd(At(weights[i], row), hn::Set(Floats(), x[i]), even);
      odd = hn::MulAdd(At(weights[i + 1], row), hn::Set(Floats(), x[i + 1]), odd);
    }
    return hn::Add(At(sums, row), hn::Add(even, odd));
  });
}

template <Element kElement>
void MultiplyDecoded(const TileFormat& format, const MatrixView& matrix, int panel, std::span<const StagedRow> input, PanelColumn* sums) {
  PanelDecoder<kElement> decoder(format, matrix, panel);
  alignas(sizeof(PanelColumn)) std::array<PanelColumn, kFragmentCodes> weights{};
  for (int first = 0; first < format.padded_columns(); first += kFragmentCodes) {
    decoder.DecodeNext(weights);
    for (size_t m = 0; m < input.size(); ++m) AddProduct(weights, input[m].values + first, sums[m]);
  }
}

void MultiplyPanel(const TileFormat& format, const MatrixView& matrix, int panel,
                   std::span<const StagedRow> input, PanelColumn* sums) {
  std::fill_n(sums, input.size(), PanelColumn{});
  VisitElement(format.element, [&](auto element) HWY_ATTR {
    if (format.finest_span() % kRunColumns != 0) return MultiplyDecoded<element()>(format, matrix, panel, input, sums);
    size_t m = 0;
    for (; m + 4 <= input.size(); m += 4) MultiplyInRegisters<element(), 4>(format, matrix, panel, &input[m], sums + m);
    for (; m + 2 <= input.size(); m += 2) MultiplyInRegisters<element(), 2>(format, matrix, panel, &input[m], sums + m);
    if (m < input.size()) MultiplyInRegisters<element(), 1>(format, matrix, panel, &input[m], sums + m);
  });
}

void DecodePanel(const TileFormat& format, const MatrixView& matrix, int panel,
                 PanelColumn* weights) {
  VisitElement(format.element, [&](auto element) HWY_ATTR {
    PanelDecoder<element()> decoder(format, matrix, panel);
    for (int first = 0; first < format.padded_columns(); first += kFragmentCodes) {
      decoder.DecodeNext(Chunk(weights + first, kFragmentCodes));
    }
  });
}

const char* InstructionSet() { return hwy::TargetName(HWY_TARGET); }

}  // namespace qlinear::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace qlinear::cpu {

HWY_EXPORT(MultiplyPanel);
HWY_EXPORT(DecodePanel);
HWY_EXPORT(InstructionSet);

void MultiplyPanel(const TileFormat& format, const MatrixView& matrix, int panel,
                   std::span<const StagedRow> input, PanelColumn* sums) {
  HWY_DYNAMIC_DISPATCH(MultiplyPanel)(format, matrix, panel, input, sums);
}

void DecodePanel(const TileFormat& format, const MatrixView& matrix, int panel,
                 PanelColumn* weights) {
  HWY_DYNAMIC_DISPATCH(DecodePanel)(format, matrix, panel, weights);
}

std::string_view InstructionSet() { return HWY_DYNAMIC_DISPATCH(InstructionSet)(); }

}  // namespace qlinear::cpu
#endif
