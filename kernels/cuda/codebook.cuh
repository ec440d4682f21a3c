// Looks codes up in a matrix's codebook, without touching memory.
#pragma once

#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/ptx.cuh"
#include "kernels/format/tile.h"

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
      if constexpr (kFitsOneLane) {
        low_bytes_ = __ldg(&As<uint4>(&operands.low_bytes));
        high_bytes_ = __ldg(&As<uint4>(&operands.high_bytes));
      } else {
        lane_value_ = __ldg(&operands.terms[threadIdx.x % 16]);
      }
    }
  }

  // The values of nibbles 2 · pair and 2 · pair + 1. The whole warp must ask.
  __device__ Terms<kTerms> LookUp(uint32_t nibbles, int pair) const {
    if constexpr (kFitsOneLane) {
      // One instruction picks four of eight bytes, so two pairs share these.
      const uint32_t four = nibbles >> pair / 2 * 16;
      if constexpr (InfoOf(kElement).bits == 4) {  // PROBE
        const uint32_t sel = (nibbles & 0x77777777) >> pair / 2 * 16;
        const uint32_t pick = MaskAndOr(nibbles >> 1, 0x44444444, 0x32103210) >> pair / 2 * 16;
        const uint32_t low = PickBytes(PickBytes(low_bytes_.x, low_bytes_.y, sel),
                                       PickBytes(low_bytes_.z, low_bytes_.w, sel), pick);
        const uint32_t high = PickBytes(PickBytes(high_bytes_.x, high_bytes_.y, sel),
                                        PickBytes(high_bytes_.z, high_bytes_.w, sel), pick);
        return {PickBytes(low, high, pair % 2 == 0 ? 0x5140 : 0x7362)};
      }  // PROBE
      const uint32_t low = PickBytes(low_bytes_.x, low_bytes_.y, four);
      const uint32_t high = PickBytes(high_bytes_.x, high_bytes_.y, four);
      return {PickBytes(low, high, pair % 2 == 0 ? 0x5140 : 0x7362)};
    } else {
      // A shuffle heeds five bits of its index, and both halves of the warp hold the codebook.
      const uint32_t first = __shfl_sync(~0U, lane_value_, static_cast<int>(nibbles >> 8 * pair));
      const uint32_t second =
          __shfl_sync(~0U, lane_value_, static_cast<int>(nibbles >> (8 * pair + 4)));
      Terms<kTerms> terms{PickBytes(first, second, 0x5410)};
      if constexpr (kTerms == 2) terms[1] = PickBytes(first, second, 0x7632);
      return terms;
    }
  }

 private:
#ifdef PROBE_PRMT
  static constexpr bool kFitsOneLane = kTerms == 1;
#else
  static constexpr bool kFitsOneLane = InfoOf(kElement).bits <= 3;
#endif

  uint4 low_bytes_{};
  uint4 high_bytes_{};
  uint32_t lane_value_ = 0;
};

}  // namespace qlinear::cuda
