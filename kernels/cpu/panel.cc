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

#define QLINEAR_INLINE HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace qlinear::cpu::HWY_NAMESPACE {

// Unrolled, a fragment's shifts are constants. With sanitizers that takes many minutes to compile.
constexpr int kUnrolled = HWY_IS_SANITIZER || HWY_MAX_BYTES < 32 ? 1 : kFragmentCodes;
constexpr int kFragmentRuns = kFragmentCodes / kRunColumns;

// The columns of one fragment, decoded.
using Chunk = std::span<PanelColumn, kFragmentCodes>;

// Registers for some rows of a panel, and each row of the input. One input row takes two vectors at
// once, where a panel has them, so that enough additions are in flight.
template <int kBatch>
class Sums {
 public:
  static constexpr size_t kLanes = HWY_MAX_LANES_D(Floats);
  static constexpr size_t kRows = std::min<size_t>(kPanelRows, kBatch == 1 ? 2 * kLanes : kLanes);

  HWY_INLINE Sums() {
    for (auto& vector : vectors_) vector = hn::Zero(Floats());
  }

  HWY_INLINE hn::Vec<Floats> At(int m, size_t row) const {
    return vectors_[row / kLanes * kBatch + m];
  }

  // `next` takes a vector, its input row and its first row.
  HWY_INLINE void Update(const auto& next) {
#pragma GCC unroll 4
    for (size_t i = 0; i < kCount; ++i)
      vectors_[i] = next(vectors_[i], i % kBatch, i / kBatch * kLanes);
  }

 private:
  static constexpr size_t kCount = kRows / kLanes * kBatch;
  std::array<hn::Vec<Floats>, kCount> vectors_;
};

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
        hn::StoreU(Decode<kElement>(words_ + row, i, hn::Zero(Floats()), tables_), Floats(),
                   &weights[i][row]);
    }
    Advance();
    const int in_one_span = std::gcd(format_.finest_span(), kFragmentCodes);
    for (int first = 0; !kInfo.is_dense() && first < kFragmentCodes; first += in_one_span) {
      const Parameters& parameters = parameters_.Next(in_one_span);
      for (PanelColumn& column : weights.subspan(first, in_one_span)) {
        Fill(column, [&](size_t row) HWY_ATTR {
          return hn::MulAdd(hn::Sub(At(column, row), At(parameters.zeros, row)),
                            At(parameters.scales, row),
                            format_.has_offsets ? At(parameters.offsets, row) : hn::Zero(Floats()));
        });
      }
    }
  }

  // For spans of whole runs. The weights never leave the registers, and a scale meets a run's sum.
  template <int kBatch>
  HWY_INLINE void MultiplyNext(const std::array<StagedRow, kBatch>& input, PanelColumn* sums) {
    std::array<const Parameters*, kFragmentRuns> runs{};
    for (int run = 0; !kInfo.is_dense() && run < kFragmentRuns; ++run)
      runs[run] = &parameters_.Next(kRunColumns);
    for (size_t top = 0; top < kPanelRows; top += Sums<kBatch>::kRows) {
      Sums<kBatch> totals;
      for (int run = 0; !kInfo.is_dense() && format_.has_offsets && run < kFragmentRuns; ++run) {
        totals.Update([&](auto total, int m, size_t row) QLINEAR_INLINE {
          return hn::MulAdd(At(runs[run]->offsets, top + row),
                            hn::Set(Floats(), input[m].run_sums[run]), total);
        });
      }
#pragma GCC unroll kUnrolled
      for (int run = 0; run < kFragmentRuns; ++run)
        AddRun<kBatch>(input, run, runs[run], top, totals);
      totals.Update([&](auto total, int m, size_t row) QLINEAR_INLINE {
        hn::StoreU(hn::Add(At(sums[m], top + row), total), Floats(), &sums[m][top + row]);
        return total;
      });
    }
    Advance();
  }

 private:
  static constexpr ElementInfo kInfo = InfoOf(kElement);
  static constexpr int kChunkWords = TileWords(kInfo.bits) / 2;

  // Even and odd columns have a chain each, which hides the latency of the additions.
  template <int kBatch>
  HWY_INLINE void AddRun(const std::array<StagedRow, kBatch>& input, int run,
                         const Parameters* parameters, size_t top, Sums<kBatch>& totals) const {
    Sums<kBatch> even;
    Sums<kBatch> odd;
#pragma GCC unroll kUnrolled
    for (int i = 0; i < kRunColumns; ++i) {
      const int index = run * kRunColumns + i;
      (i % 2 == 0 ? even : odd).Update([&](auto sum, int m, size_t row) QLINEAR_INLINE {
        const auto zeros =
            kInfo.is_integer() ? At(parameters->zeros, top + row) : hn::Zero(Floats());
        return hn::MulAdd(Decode<kElement>(words_ + top + row, index, zeros, tables_),
                          hn::Set(Floats(), input[m].values[index]), sum);
      });
    }
    totals.Update([&](auto total, int m, size_t row) QLINEAR_INLINE {
      const auto sum = hn::Add(even.At(m, row), odd.At(m, row));
      return kInfo.is_dense() ? hn::Add(sum, total)
                              : hn::MulAdd(sum, At(parameters->scales, top + row), total);
    });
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
HWY_NOINLINE void MultiplyInRegisters(const TileFormat& format, const MatrixView& matrix, int panel,
                                      const StagedRow* input, PanelColumn* sums) {
  PanelDecoder<kElement> decoder(format, matrix, panel);
  std::array<StagedRow, kBatch> rest;
  std::copy_n(input, kBatch, rest.begin());
  for (int left = format.padded_columns(); left > 0; left -= kFragmentCodes) {
    decoder.template MultiplyNext<kBatch>(rest, sums);
    for (StagedRow& row : rest) row = {row.values + kFragmentCodes, row.run_sums + kFragmentRuns};
  }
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
void MultiplyDecoded(const TileFormat& format, const MatrixView& matrix, int panel,
                     std::span<const StagedRow> input, PanelColumn* sums) {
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
    if (format.finest_span() % kRunColumns != 0)
      return MultiplyDecoded<element()>(format, matrix, panel, input, sums);
    size_t m = 0;
    for (; m + 4 <= input.size(); m += 4)
      MultiplyInRegisters<element(), 4>(format, matrix, panel, &input[m], sums + m);
    for (; m + 2 <= input.size(); m += 2)
      MultiplyInRegisters<element(), 2>(format, matrix, panel, &input[m], sums + m);
    if (m < input.size())
      MultiplyInRegisters<element(), 1>(format, matrix, panel, &input[m], sums + m);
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
