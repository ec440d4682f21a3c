// Looks codes up in a matrix's codebook, without touching memory.
#pragma once

#include "kernels/cuda/record.cuh"

namespace qlinear::cuda {

// Two weights, as the sum of so many exact 16-bit pairs.
template <int kCount>
using Terms = std::array<uint32_t, kCount>;

template <Element kElement, typename Pair>
class Codebook {
 public:
  static constexpr int kTerms = kElement == Element::kWideCodebook4 ? 2 : 1;

  __device__ explicit Codebook(const Tables* tables) {
    if constexpr (InfoOf(kElement).is_codebook()) {
      const Tables::Operands& operands = std::is_same_v<Pair, half2> ? tables->f16 : tables->bf16;
      lane_value_ = __ldg(&operands.terms[threadIdx.x % 16]);
      LoadBytes<kValues>(operands.low_bytes.data(), low_bytes_);
      LoadBytes<kValues>(operands.high_bytes.data(), high_bytes_);
    }
  }

  // The values of a pair, from the nibbles of its set. The whole warp must ask.
  __device__ Terms<kTerms> LookUp(uint32_t nibbles, int pair) const {
    if constexpr (kTerms == 1) {
      // Sixteen values keep either way's unit busy for longer than memory takes, so both share
      // them. A quarter is what the decoding leaves room for.
      if (kValues < 16 || pair / 4 % 4 == 0) return {Pick(nibbles, pair % 4)};
    }
    return Shuffle(nibbles, pair % 4);
  }

 private:
  static constexpr int kValues = 1 << std::min(InfoOf(kElement).bits, 4);
  using Plane = uint32_t[4];  // A byte of each value.

  // One instruction picks four of eight bytes, so two pairs share all but the last.
  __device__ uint32_t Pick(uint32_t nibbles, int pair) const {
    const int shift = pair / 2 * 16;
    const auto four_of = [&](const Plane& plane) {
      if constexpr (kValues < 16) return PickBytes(plane[0], plane[1], nibbles >> shift);
      const uint32_t within = (nibbles & 0x77777777) >> shift;
      return PickBytes(PickBytes(plane[0], plane[1], within), PickBytes(plane[2], plane[3], within),
                       MaskAndOr(nibbles >> 1, 0x44444444, 0x32103210) >> shift);
    };
    return PickBytes(four_of(low_bytes_), four_of(high_bytes_), pair % 2 == 0 ? 0x5140 : 0x7362);
  }

  // A shuffle heeds five bits of its index, and each half of the warp holds the codebook.
  __device__ Terms<kTerms> Shuffle(uint32_t nibbles, int pair) const {
    const auto value = [&](int nibble) {
      return __shfl_sync(~0U, lane_value_, static_cast<int>(nibbles >> 4 * nibble));
    };
    const uint32_t first = value(2 * pair);
    const uint32_t second = value(2 * pair + 1);
    Terms<kTerms> terms{PickBytes(first, second, 0x5410)};
    if constexpr (kTerms == 2) terms[1] = PickBytes(first, second, 0x7632);
    return terms;
  }

  Plane low_bytes_ = {};
  Plane high_bytes_ = {};
  uint32_t lane_value_ = 0;
};

}  // namespace qlinear::cuda
