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

HWY_BEFORE_NAMESPACE();
namespace qlinear::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kPanelRows>;
using Words = hn::RebindToUnsigned<Floats>;
using Integers = hn::RebindToSigned<Floats>;

// Unrolled, a fragment's shifts are constants. With sanitizers that takes many minutes to compile.
constexpr int kUnrolled = HWY_IS_SANITIZER ? 1 : kFragmentCodes;

// The columns of one fragment, decoded. Small enough to stay in L1 while the whole batch uses it.
using Chunk = std::span<PanelColumn, kFragmentCodes>;

// Highway 1.0's own conversions from 16 bits are not exact on every target, so this does without.
template <Element kElement>
HWY_INLINE hn::Vec<Floats> ValueOf(hn::Vec<Words> code) {
  constexpr ElementInfo kInfo = InfoOf(kElement);
  constexpr Minifloat kFormat = kInfo.format;
  const auto to_float = [](auto word) HWY_ATTR {
    return hn::ConvertTo(Floats(), hn::BitCast(Integers(), word));
  };
  if constexpr (kInfo.is_integer()) {
    return to_float(code);
  } else if constexpr (kFormat.exponent_bits == 8) {
    return hn::BitCast(Floats(), hn::ShiftLeft<32 - kInfo.bits>(code));
  } else {
    const auto magnitude = hn::And(code, hn::Set(Words(), kFormat.magnitude_mask()));
    const auto sign = hn::ShiftLeft<32 - kInfo.bits>(hn::Xor(code, magnitude));
    const auto normal = hn::Add(hn::ShiftLeft<23 - kFormat.mantissa_bits>(magnitude),
                                hn::Set(Words(), kFormat.rebias()));
    const auto steps = to_float(magnitude);
    const auto size = hn::IfThenElse(hn::Lt(steps, hn::Set(Floats(), Exp2(kFormat.mantissa_bits))),
                                     hn::Mul(steps, hn::Set(Floats(), kFormat.subnormal_step())),
                                     hn::BitCast(Floats(), normal));
    return hn::Or(size, hn::BitCast(Floats(), sign));
  }
}

// Code `index` of the fragments whose words start at `words`, one for each lane.
template <int kBits>
HWY_INLINE hn::Vec<Words> CodeAt(const uint32_t* words, int index) {
  auto code = hn::Zero(Words());
  for (int i = 0; i < MostPieces(kBits); ++i) {
    const Piece piece = PieceOf(kBits, index / 2, i);
    const auto word = hn::LoadU(Words(), words + ptrdiff_t{piece.word} * kPanelRows);
    const auto bits = hn::And(hn::ShiftRightSame(word, piece.shift + index % 2 * 16),
                              hn::Set(Words(), piece.mask()));
    code = hn::Or(code, hn::ShiftLeftSame(bits, piece.first_bit));
  }
  return code;
}

// value(code) − zero, for the same.
template <Element kElement>
HWY_INLINE hn::Vec<Floats> CenteredAt(const uint32_t* words, int index, hn::Vec<Floats> zeros) {
  constexpr ElementInfo kInfo = InfoOf(kElement);
  const Piece piece = PieceOf(kInfo.bits, index / 2, 0);
  if (!kInfo.is_integer()) return ValueOf<kElement>(CodeAt<kInfo.bits>(words, index));
  if (piece.width < kInfo.bits)
    return hn::Sub(ValueOf<kElement>(CodeAt<kInfo.bits>(words, index)), zeros);
  // In the mantissa of the right power of two, a code reads as that power plus the code.
  const auto power = hn::Set(Floats(), Exp2(23 - piece.shift));
  const auto half = hn::ShiftRightSame(
      hn::LoadU(Words(), words + ptrdiff_t{piece.word} * kPanelRows), index % 2 * 16);
  const auto sum =
      hn::OrAnd(hn::BitCast(Words(), power), half, hn::Set(Words(), piece.mask() << piece.shift));
  return hn::Sub(hn::BitCast(Floats(), sum), hn::Add(power, zeros));
}

// Of one span, for each row of a panel.
struct alignas(sizeof(PanelColumn)) Parameters {
  PanelColumn scales{};
  PanelColumn zeros{};
  PanelColumn offsets{};

  HWY_INLINE hn::Vec<Floats> Scale(hn::Vec<Floats> centered, size_t row) const {
    return hn::MulAdd(centered, hn::LoadU(Floats(), &scales[row]),
                      hn::LoadU(Floats(), &offsets[row]));
  }
};

// Walks along a panel's parameters, from its first column to its last.
class ParameterReader {
 public:
  ParameterReader(const TileFormat& format, const MatrixView& matrix, int panel) : format_(format) {
    for (int row = 0; row < kPanelRows; ++row) {
      records_[row] = matrix.records +
                      format.RecordOffset(std::min(panel * kPanelRows + row, matrix.rows - 1), 0);
    }
    current_.zeros.fill(format.zero);
  }

  // Those of the next `count` columns, which must lie in one span.
  const Parameters& Next(int count) {
    if (left_in_span_ == 0) LoadSpan();
    left_in_span_ -= count;
    return current_;
  }

 private:
  void LoadSpan() {
    // A record holds either all of the panel's rows or one shared entry.
    const size_t slots = format_.slots();
    for (size_t row = 0; row < kPanelRows; row += slots) {
      const uint8_t* record = std::exchange(records_[row], records_[row] + format_.record_bytes());
      Widen(format_.scale_type, record, {&current_.scales[row], slots});
      if (format_.has_offsets) {
        Widen(format_.scale_type, record + format_.offsets_at(), {&current_.offsets[row], slots});
      }
      for (int slot = 0; format_.zero_bits != 0 && slot < format_.slots(); ++slot) {
        current_.zeros[row + slot] = static_cast<float>(format_.ZeroPoint(record, slot));
      }
    }
    if (format_.scales_divide) {
      for (float& scale : current_.scales) scale = 1 / scale;
    }
    left_in_span_ = format_.span;
  }

  Parameters current_;
  const TileFormat& format_;
  std::array<const uint8_t*, kPanelRows> records_{};
  int left_in_span_ = 0;
};

// sums += weights · x over one chunk. Four chains hide the latency of the additions.
HWY_INLINE void AddProduct(const auto& weights, const float* x, float* sums) {
  const Floats d;
  const auto add = [&](int i, auto sum) HWY_ATTR
      __attribute__((always_inline)) { return hn::MulAdd(weights(i), hn::Set(d, x[i]), sum); };
  auto a = hn::Zero(d);
  auto b = a;
  auto c = a;
  auto e = a;
#pragma GCC unroll kUnrolled
  for (int i = 0; i < kFragmentCodes; i += 4) {
    a = add(i, a);
    b = add(i + 1, b);
    c = add(i + 2, c);
    e = add(i + 3, e);
  }
  hn::StoreU(hn::Add(hn::LoadU(d, sums), hn::Add(hn::Add(a, b), hn::Add(c, e))), d, sums);
}

// Walks along a panel's weights, a chunk at a time.
template <Element kElement>
class PanelDecoder {
 public:
  PanelDecoder(const TileFormat& format, const MatrixView& matrix, int panel)
      : parameters_(format, matrix, panel),
        run_(std::gcd(format.span, kFragmentCodes)),
        words_(reinterpret_cast<const uint32_t*>(matrix.codes) +
               int64_t{panel} * format.tiles * 2 * kChunkWords) {}

  void DecodeNext(Chunk weights) {
    const Floats d;
    for (size_t row = 0; row < kPanelRows; row += hn::Lanes(d)) {
#pragma GCC unroll kUnrolled
      for (int i = 0; i < kFragmentCodes; ++i)
        hn::StoreU(CenteredAt<kElement>(words_ + row, i, hn::Zero(d)), d, &weights[i][row]);
    }
    Advance();
    for (int first = 0; !kInfo.is_dense() && first < kFragmentCodes; first += run_) {
      const Parameters parameters = parameters_.Next(run_);
      for (size_t row = 0; row < kPanelRows; row += hn::Lanes(d)) {
        for (PanelColumn& column : weights.subspan(first, run_)) {
          const auto centered =
              hn::Sub(hn::LoadU(d, &column[row]), hn::LoadU(d, &parameters.zeros[row]));
          hn::StoreU(parameters.Scale(centered, row), d, &column[row]);
        }
      }
    }
  }

  bool has_one_span_in_a_chunk() const { return run_ == kFragmentCodes; }

  // For such formats: the same arithmetic, but the weights never leave the registers.
  void MultiplyNext(const float* x, PanelColumn& sums) {
    const Parameters& parameters = parameters_.Next(kFragmentCodes);
    for (size_t row = 0; row < kPanelRows; row += hn::Lanes(Floats())) {
      const auto weights = [&](int i) HWY_ATTR __attribute__((always_inline)) {
        const auto centered =
            CenteredAt<kElement>(words_ + row, i, hn::LoadU(Floats(), &parameters.zeros[row]));
        return kInfo.is_dense() ? centered : parameters.Scale(centered, row);
      };
      AddProduct(weights, x, &sums[row]);
    }
    Advance();
  }

 private:
  static constexpr ElementInfo kInfo = InfoOf(kElement);
  static constexpr int kChunkWords = TileWords(kInfo.bits) / 2;

  // The processor's own prefetching stops at the end of each page.
  void Advance() {
    constexpr int kWordsAhead = 512;
    for (int i = 0; i < kChunkWords; i += kPanelRows) __builtin_prefetch(words_ + kWordsAhead + i);
    words_ += kChunkWords;
  }

  ParameterReader parameters_;
  int run_;  // So many columns always lie in one span.
  const uint32_t* words_;
};

void AddStoredProduct(Chunk weights, const float* x, PanelColumn& sums) {
  for (size_t row = 0; row < kPanelRows; row += hn::Lanes(Floats())) {
    AddProduct([&](int i) HWY_ATTR { return hn::LoadU(Floats(), &weights[i][row]); }, x,
               &sums[row]);
  }
}

void MultiplyPanel(const TileFormat& format, const MatrixView& matrix, int panel,
                   const float* input, std::span<PanelColumn> sums) {
  const int64_t columns = format.padded_columns();
  std::ranges::fill(sums, PanelColumn{});
  VisitElement(format.element, [&](auto element) HWY_ATTR {
    PanelDecoder<element()> decoder(format, matrix, panel);
    alignas(sizeof(PanelColumn)) std::array<PanelColumn, kFragmentCodes> weights{};
    for (int64_t first = 0; first < columns; first += kFragmentCodes) {
      if (sums.size() == 1 && decoder.has_one_span_in_a_chunk()) {
        decoder.MultiplyNext(input + first, sums.front());
        continue;
      }
      decoder.DecodeNext(weights);
      for (int m = 0; m < std::ssize(sums); ++m)
        AddStoredProduct(weights, input + m * columns + first, sums[m]);
    }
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
                   const float* input, std::span<PanelColumn> sums) {
  HWY_DYNAMIC_DISPATCH(MultiplyPanel)(format, matrix, panel, input, sums);
}

void DecodePanel(const TileFormat& format, const MatrixView& matrix, int panel,
                 PanelColumn* weights) {
  HWY_DYNAMIC_DISPATCH(DecodePanel)(format, matrix, panel, weights);
}

std::string_view InstructionSet() { return HWY_DYNAMIC_DISPATCH(InstructionSet)(); }

}  // namespace qlinear::cpu
#endif
