// The element decoders: packed codes to exact 16-bit floats, two at a time, by bit operations.
//
// `pair` and bit positions are constants once the callers' loops are unrolled, so each decoder
// comes down to a few shifts and masks and one 16-bit arithmetic instruction.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/ptx.cuh"
#include "kernels/format/tile.h"

namespace qlinear::cuda {

template <typename Pair>
inline constexpr Minifloat kFormatOf =
    InfoOf(std::is_same_v<Pair, half2> ? Element::kF16 : Element::kBF16).format;

constexpr uint32_t BothHalves(uint32_t bits) { return bits * 0x10001; }

// 2^exponent in both halves of a `Pair`.
template <typename Pair>
constexpr uint32_t PowerOfTwo(int exponent) {
  constexpr Minifloat kFormat = kFormatOf<Pair>;
  return BothHalves((kFormat.bias() + exponent) << kFormat.mantissa_bits);
}

// One lane's 64 codes of a tile. Even pairs belong to its first row, and odd ones to its second.
template <Element kElement>
class Fragment {
 public:
  static constexpr int kBits = InfoOf(kElement).bits;
  static constexpr int kVectorWords = TensorCoreOrder::VectorWords(kBits);
  static constexpr unsigned kLaneStride = 4 * kVectorWords;

  // `first` is the tile's address, plus kLaneStride bytes for each lane before this one.
  template <Space kSpace = Space::kGlobal>
  __device__ void Load(const uint8_t* first) {
    using Vector = std::conditional_t<kVectorWords == 4, uint4, uint2>;
#pragma unroll
    for (int word = 0; word < FragmentWords(kBits); word += kVectorWords) {
      const uint8_t* from = first + 4 * TensorCoreOrder::WordIndex(kBits, 0, word);
      if constexpr (kSpace == Space::kGlobal) {
        LoadOnce(from, As<Vector>(&words_[word]));
      } else {
        As<Vector>(&words_[word]) = As<Vector>(from);
      }
    }
  }

  // What decoded values are too small by. One multiplication of their sum makes up for it.
  template <typename Pair>
  static constexpr float kMissingFactor =
      !InfoOf(kElement).is_float() || !std::is_same_v<Pair, half2>
          ? 1
          : Exp2(kFormatOf<Pair>.bias() - InfoOf(kElement).format.bias());

  // value(code) − zero for both codes of a pair, as the bits of a `Pair`.
  template <typename Pair>
  __device__ uint32_t Decode(int pair, uint32_t zero) const {
    if constexpr (InfoOf(kElement).is_dense()) {
      return words_[pair];
    } else if constexpr (InfoOf(kElement).is_float()) {
      return DecodeFloat<Pair>(pair);
    } else if constexpr (kBits <= kFormatOf<Pair>.mantissa_bits) {
      return DecodeInteger<Pair>(pair, zero);
    } else {
      return DecodeByteToBF16(pair, zero);
    }
  }

  // For a codebook: the codes of pairs 4 · set to 4 · set + 3, one in each nibble.
  __device__ uint32_t Nibbles(int set) const {
    return kBits == 4 ? words_[set] : Move(set, 0, kBits, 0, 0);
  }

  // value(code) for both codes of a pair.
  __device__ float2 Values(int pair, const Tables* tables) const {
    if constexpr (InfoOf(kElement).is_codebook()) {
      const uint32_t codes = Nibbles(pair / 4) >> pair % 4 * 8;
      return {tables->codebook[codes & 15], tables->codebook[codes >> 4 & 15]};
    } else if constexpr (kElement == Element::kF32) {
      const uint32_t low = words_[PieceAt(pair, 0).word];
      const uint32_t high = words_[PieceAt(pair, 1).word];
      return {__uint_as_float(__byte_perm(low, high, 0x5410)),
              __uint_as_float(__byte_perm(low, high, 0x7632))};
    } else if constexpr (kElement == Element::kBF16) {
      return __bfloat1622float2(BitCast<nv_bfloat162>(words_[pair]));
    } else {
      const float2 values = __half22float2(BitCast<half2>(Decode<half2>(pair, 0)));
      return {values.x * kMissingFactor<half2>, values.y * kMissingFactor<half2>};
    }
  }

 private:
  static __device__ Piece PieceAt(int set, int index) {
    constexpr Packing kPacking = PackingOf(kElement);
    return kPacking.PieceOf(set, index);
  }

  template <typename Pair>
  static __device__ uint32_t Subtract(uint32_t a, uint32_t b) {
    return BitCast<uint32_t>(__hsub2(BitCast<Pair>(a), BitCast<Pair>(b)));
  }

  // Ors `count` bits of a set's codes, from bit `first`, into `rest` at bit `to` of each cell.
  __device__ uint32_t Move(int set, int first, int count, int to, uint32_t rest) const {
    constexpr Packing kPacking = PackingOf(kElement);
#pragma unroll
    for (int i = 0; i < kPacking.most_pieces(); ++i) {
      const Piece piece = PieceAt(set, i);
      const int begin = max(first, piece.first_bit);
      const int end = min(first + count, piece.first_bit + piece.width);
      if (begin >= end) continue;
      const int source = piece.shift + begin - piece.first_bit;
      const int target = to + begin - first;
      const uint32_t word = words_[piece.word];
      rest = MaskAndOr(source >= target ? word >> (source - target) : word << (target - source),
                       kPacking.InEachCell(((1U << (end - begin)) - 1) << target), rest);
    }
    return rest;
  }

  // A code in the mantissa of the right power of two reads as that power plus the code. The zero
  // point gets the same treatment, and the difference is exact. As many codes as the mantissa
  // has room for share one shift.
  template <typename Pair>
  __device__ uint32_t DecodeInteger(int pair, uint32_t zero) const {
    constexpr int kMantissaBits = kFormatOf<Pair>.mantissa_bits;
    constexpr int kCodesPerShift = std::min(kMantissaBits / kBits, 4);
    const int to = PieceAt(pair, 0).shift / kBits % kCodesPerShift * kBits;
    const uint32_t power = PowerOfTwo<Pair>(kMantissaBits - to);
    return Subtract<Pair>(Move(pair, 0, kBits, to, power), power + zero * BothHalves(1U << to));
  }

  // BF16's mantissa takes only seven bits. The eighth lands in the exponent of the subtrahend.
  __device__ uint32_t DecodeByteToBF16(int pair, uint32_t zero) const {
    using Pair = nv_bfloat162;
    constexpr uint32_t k128 = PowerOfTwo<Pair>(7);
    const uint32_t low_plus_128 = Move(pair, 0, 7, 0, k128);
    const uint32_t top_as_128_else_256 = Move(pair, 7, 1, 7, k128) ^ BothHalves(0x80);
    const Pair zero_minus_128 = __float2bfloat162_rn(static_cast<float>(zero) - 128);
    return Subtract<Pair>(Subtract<Pair>(low_plus_128, top_as_128_else_256),
                          BitCast<uint32_t>(zero_minus_128));
  }

  // With the mantissas lined up, a small float reads as its value over a power of two. That holds
  // for subnormals too.
  template <typename Pair>
  __device__ uint32_t DecodeFloat(int pair) const {
    constexpr Minifloat kFrom = InfoOf(kElement).format;
    constexpr Minifloat kTo = kFormatOf<Pair>;
    if constexpr (kBits == 4 && std::is_same_v<Pair, half2>) {
      // All that F16 needs of such a code fits in its high byte, so two pairs are lined up at once.
      const Piece piece = PieceAt(pair, 0);
      const uint32_t word = words_[piece.word];
      constexpr uint32_t kSigns = 0x80808080;
      const uint32_t bytes = piece.shift % 8 == 0 ? Blend(kSigns, word << 4, word << 1)
                                                  : Blend(kSigns, word, word >> 3);
      return (piece.shift < 8 ? bytes << 8 : bytes) & BothHalves(0x8e00);
    }
    const uint32_t sign = Move(pair, kFrom.magnitude_bits(), 1, 15, 0);
    const uint32_t bits =
        Move(pair, 0, kFrom.magnitude_bits(), kTo.mantissa_bits - kFrom.mantissa_bits, sign);
    if constexpr (std::is_same_v<Pair, half2>) return bits;
    // In BF16 it is so small that its products would vanish.
    const uint32_t correction = PowerOfTwo<Pair>(kTo.bias() - kFrom.bias());
    return BitCast<uint32_t>(__hmul2(BitCast<Pair>(bits), BitCast<Pair>(correction)));
  }

  alignas(16) uint32_t words_[FragmentWords(kBits)];
};

}  // namespace qlinear::cuda
