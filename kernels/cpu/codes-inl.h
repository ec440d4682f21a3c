// Turns packed codes into their values, with a SIMD lane for each row of a panel.

// Highway's guard, which lets this in once for each instruction set.
#if defined(QLINEAR_CPU_CODES) == defined(HWY_TARGET_TOGGLE)
#ifdef QLINEAR_CPU_CODES
#undef QLINEAR_CPU_CODES
#else
#define QLINEAR_CPU_CODES
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "kernels/cpu/panel.h"

HWY_BEFORE_NAMESPACE();
namespace qlinear::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kPanelRows>;
using Words = hn::RebindToUnsigned<Floats>;
using Integers = hn::RebindToSigned<Floats>;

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
template <Element kElement>
HWY_INLINE hn::Vec<Words> CodeAt(const uint32_t* words, int index) {
  constexpr Packing kPacking = PackingOf(kElement);
  const int cell = index % kPacking.cells() * kPacking.cell_bits;
  auto code = hn::Zero(Words());
  for (int i = 0; i < kPacking.most_pieces(); ++i) {
    const Piece piece = kPacking.PieceOf(index / kPacking.cells(), i);
    const auto word = hn::LoadU(Words(), words + ptrdiff_t{piece.word} * kPanelRows);
    const auto bits =
        hn::And(hn::ShiftRightSame(word, cell + piece.shift), hn::Set(Words(), piece.mask()));
    code = hn::Or(code, hn::ShiftLeftSame(bits, piece.first_bit));
  }
  return code;
}

// Of 16 values. Shuffles are much faster than a gather, where two vectors hold them.
HWY_INLINE hn::Vec<Floats> LookUp(const float* values, hn::Vec<Words> code) {
  const Floats d;
#if HWY_MAX_BYTES >= 64
  return hn::TableLookupLanes(hn::LoadU(d, values), hn::IndicesFromVec(d, code));
#elif HWY_MAX_BYTES == 32
  return hn::TwoTablesLookupLanes(d, hn::LoadU(d, values), hn::LoadU(d, values + 8),
                                  hn::IndicesFromVec(d, code));
#else
  return hn::GatherIndex(d, values, hn::BitCast(Integers(), code));
#endif
}

// value(code) − zero, for code `index` of an integer element.
template <Element kElement>
HWY_INLINE hn::Vec<Floats> CenteredAt(const uint32_t* words, int index, hn::Vec<Floats> zeros) {
  const Piece piece = PackingOf(kElement).PieceOf(index / 2, 0);
  if (piece.width < InfoOf(kElement).bits)
    return hn::Sub(ValueOf<kElement>(CodeAt<kElement>(words, index)), zeros);
  // In the mantissa of the right power of two, a code reads as that power plus the code. With all
  // exponent bits set beforehand, one mask picks both the power and the code.
  const float power = Exp2(23 - piece.shift);
  const auto word = hn::LoadU(Words(), words + ptrdiff_t{piece.word} * kPanelRows);
  const auto half = hn::BitCast(Floats(), index % 2 == 0 ? word : hn::ShiftRight<16>(word));
  const auto marked = hn::BitCast(Words(), hn::Or(half, hn::Inf(Floats())));
  const uint32_t mask = std::bit_cast<uint32_t>(power) | piece.mask() << piece.shift;
  return hn::Sub(hn::BitCast(Floats(), hn::And(marked, hn::Set(Words(), mask))),
                 hn::Add(hn::Set(Floats(), power), zeros));
}

// The same for any element. Only integers have zero points.
template <Element kElement>
HWY_INLINE hn::Vec<Floats> Decode(const uint32_t* words, int index, hn::Vec<Floats> zeros,
                                  const Tables* tables) {
  if constexpr (InfoOf(kElement).is_integer()) {
    return CenteredAt<kElement>(words, index, zeros);
  } else if constexpr (InfoOf(kElement).is_codebook()) {
    return LookUp(tables->codebook.data(), CodeAt<kElement>(words, index));
  } else {
    return ValueOf<kElement>(CodeAt<kElement>(words, index));
  }
}

}  // namespace qlinear::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
