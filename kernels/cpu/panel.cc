#include "kernels/cpu/panel.h"

#include <algorithm>
#include <cstdint>

// Highway compiles the rest of this file once for each instruction set. Older ones than AVX2 share
// its portable code.
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4)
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

// `words` are those of 16 fragments, one for each row.
template <Element kElement>
void DecodeValues(const uint32_t* words, Chunk values) {
  constexpr Plane kLow = LowPlane(InfoOf(kElement).bits);
  constexpr Plane kHigh = HighPlane(InfoOf(kElement).bits);
  for (size_t row = 0; row < kPanelRows; row += hn::Lanes(Floats())) {
    const auto field = [&](Plane plane, int i) HWY_ATTR {
      const auto word = hn::LoadU(Words(), words + ptrdiff_t{plane.Word(i)} * kPanelRows + row);
      return hn::And(hn::ShiftRightSame(word, plane.Shift(i)), hn::Set(Words(), plane.mask()));
    };
#pragma GCC unroll 32
    for (int i = 0; i < kFragmentCodes; ++i) {
      auto code = field(kLow, i);
      if constexpr (kHigh.width > 0)
        code = hn::Or(code, hn::ShiftLeft<kLow.width>(field(kHigh, i)));
      hn::StoreU(ValueOf<kElement>(code), Floats(), &values[i][row]);
    }
  }
}

// Walks along a panel, from its first column to its last.
class PanelDecoder {
 public:
  PanelDecoder(const TileFormat& format, const MatrixView& matrix, int panel)
      : format_(format),
        matrix_(matrix),
        first_row_(panel * kPanelRows),
        decode_(
            VisitElement(format.element, [](auto element) { return &DecodeValues<element()>; })),
        chunk_words_(TileWords(InfoOf(format.element).bits) / 2),
        words_(reinterpret_cast<const uint32_t*>(matrix.codes) +
               int64_t{panel} * format.tiles * 2 * chunk_words_) {}

  void DecodeNext(Chunk weights) {
    decode_(words_, weights);
    words_ += chunk_words_;
    if (InfoOf(format_.element).is_dense()) return;
    for (int done = 0; done < kFragmentCodes;) {
      if (left_in_span_ == 0) LoadNextSpan();
      const int count = std::min(left_in_span_, kFragmentCodes - done);
      Scale(weights.subspan(done, count));
      done += count;
      left_in_span_ -= count;
    }
  }

 private:
  void LoadNextSpan() {
    const auto record_of = [&](int row) {
      return matrix_.records + format_.RecordOffset(std::min(row, matrix_.rows - 1), next_span_);
    };
    // A record holds either all of the panel's rows or one shared entry.
    for (int row = 0; row < kPanelRows; row += format_.slots) {
      const uint8_t* record = record_of(first_row_ + row);
      Widen(format_.scale_type, record, {&scales_[row], format_.slots});
      if (format_.has_offsets) {
        Widen(format_.scale_type, record + format_.offsets_at, {&offsets_[row], format_.slots});
      }
      for (int slot = 0; slot < format_.slots; ++slot) {
        zeros_[row + slot] = static_cast<float>(format_.ZeroPoint(record, slot));
      }
    }
    if (format_.scales_divide) {
      for (float& scale : scales_) scale = 1 / scale;
    }
    ++next_span_;
    left_in_span_ = format_.span;
  }

  void Scale(std::span<PanelColumn> columns) const {
    const Floats d;
    for (size_t row = 0; row < kPanelRows; row += hn::Lanes(d)) {
      const auto scale = hn::LoadU(d, &scales_[row]);
      const auto zero = hn::LoadU(d, &zeros_[row]);
      const auto offset = hn::LoadU(d, &offsets_[row]);
      for (PanelColumn& column : columns) {
        const auto centered = hn::Sub(hn::LoadU(d, &column[row]), zero);
        hn::StoreU(hn::MulAdd(centered, scale, offset), d, &column[row]);
      }
    }
  }

  const TileFormat& format_;
  const MatrixView& matrix_;
  int first_row_;
  void (*decode_)(const uint32_t*, Chunk);
  int chunk_words_;
  const uint32_t* words_;
  int next_span_ = 0;
  int left_in_span_ = 0;
  PanelColumn scales_{};
  PanelColumn zeros_{};
  PanelColumn offsets_{};
};

// Four chains hide the latency of the additions.
HWY_INLINE void AddProduct(Chunk weights, const float* x, PanelColumn& sums) {
  const Floats d;
  for (size_t row = 0; row < kPanelRows; row += hn::Lanes(d)) {
    const auto add = [&](int i, auto sum) HWY_ATTR {
      return hn::MulAdd(hn::LoadU(d, &weights[i][row]), hn::Set(d, x[i]), sum);
    };
    auto a = hn::Zero(d);
    auto b = a;
    auto c = a;
    auto e = a;
    for (int i = 0; i < kFragmentCodes; i += 4) {
      a = add(i, a);
      b = add(i + 1, b);
      c = add(i + 2, c);
      e = add(i + 3, e);
    }
    const auto total = hn::Add(hn::Add(a, b), hn::Add(c, e));
    hn::StoreU(hn::Add(hn::LoadU(d, &sums[row]), total), d, &sums[row]);
  }
}

void MultiplyPanel(const TileFormat& format, const MatrixView& matrix, int panel,
                   const float* input, std::span<PanelColumn> sums) {
  const int64_t columns = format.padded_columns();
  PanelDecoder decoder(format, matrix, panel);
  std::ranges::fill(sums, PanelColumn{});
  alignas(sizeof(PanelColumn)) std::array<PanelColumn, kFragmentCodes> weights{};
  for (int64_t first = 0; first < columns; first += kFragmentCodes) {
    decoder.DecodeNext(weights);
    for (int m = 0; m < std::ssize(sums); ++m) {
      AddProduct(weights, input + m * columns + first, sums[m]);
    }
  }
}

void DecodePanel(const TileFormat& format, const MatrixView& matrix, int panel,
                 PanelColumn* weights) {
  PanelDecoder decoder(format, matrix, panel);
  for (int first = 0; first < format.padded_columns(); first += kFragmentCodes) {
    decoder.DecodeNext(Chunk(weights + first, kFragmentCodes));
  }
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
