// A lane's share of a record in the main loop: the parameters of two neighbouring rows.
//
// Their types are known only at run time. Loading is kept apart from decoding, and neither
// branches, so that all of a tile's loads are in flight together.
#pragma once

#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/ptx.cuh"
#include "kernels/format/tile.h"

namespace qlinear::cuda {

// Two scales or two offsets, as stored.
template <Element kElement>
class RawPair {
 public:
  __device__ void Load(const TileFormat& format, const uint8_t* values, unsigned row_pair) {
    if constexpr (InfoOf(kElement).has_byte_scales()) {
      first_ = __ldca(reinterpret_cast<const uint16_t*>(values) + row_pair);
    } else {
      const bool wide = format.scale_type == FloatType::kF32;
      const auto* words = reinterpret_cast<const uint32_t*>(values + row_pair * (wide ? 8 : 4));
      first_ = __ldca(words);
      second_ = wide ? __ldca(words + 1) : 0;
    }
  }

  __device__ float2 values(const TileFormat& format) const {
    if constexpr (InfoOf(kElement).has_byte_scales()) {
      if (format.scale_type == FloatType::kE4M3) {
        return __half22float2(__nv_cvt_fp8x2_to_halfraw2(first_, __NV_E4M3));
      }
      return {FromE8M0(first_ & 0xff), FromE8M0(first_ >> 8)};
    } else {
      if (format.scale_type == FloatType::kF16) return __half22float2(BitCast<half2>(first_));
      const bool wide = format.scale_type == FloatType::kF32;
      return {__uint_as_float(wide ? first_ : first_ << 16),
              __uint_as_float(wide ? second_ : first_ & 0xffff0000)};
    }
  }

 private:
  uint32_t first_ = 0;
  uint32_t second_ = 0;
};

template <Element kElement>
class RowPairParameters {
 public:
  __device__ void Load(const TileFormat& format, const uint8_t* record, unsigned row_pair) {
    scales_.Load(format, record, row_pair);
    if constexpr (InfoOf(kElement).is_integer()) {
      using Zeros = std::conditional_t<kZeroBits == 4, uint8_t, uint16_t>;
      zeros_ = format.zero_bits == 0
                   ? format.zero * (1U + (1U << kZeroBits))
                   : __ldca(reinterpret_cast<const Zeros*>(record + format.zeros_at) + row_pair);
    }
  }

  __device__ uint32_t zero(int row) const {
    return row == 0 ? zeros_ & ((1U << kZeroBits) - 1) : zeros_ >> kZeroBits;
  }

  __device__ float2 scales(const TileFormat& format) const {
    const float2 stored = scales_.values(format);
    if (!InfoOf(kElement).is_integer() || !format.scales_divide) return stored;
    return {Reciprocal(stored.x), Reciprocal(stored.y)};
  }

 private:
  static constexpr int kZeroBits = ZeroBits(InfoOf(kElement).bits);

  RawPair<kElement> scales_;
  uint32_t zeros_ = 0;
};

}  // namespace qlinear::cuda
