// As record.cuh, for scales and offsets that have multipliers. A record then covers two tiles.
#pragma once

#include "kernels/cuda/record.cuh"

namespace qlinear::cuda {

template <Element kElement, int kSpans>
class TwoLevelParameters {
 public:
  struct Source {
    const uint8_t* scales;
    const uint8_t* multipliers;
    const Tables* tables;
  };

  static __device__ Source Find(const TileFormat& format, const uint8_t* record, unsigned row,
                                const Tables* tables) {
    Source source{record + row * SizeOf(format.scale_type),
                  record + (format.multipliers_at() + row / 2 * kBytes), tables};
    KeepInRegisters(source.scales);
    KeepInRegisters(source.multipliers);
    return source;
  }

  __device__ void Load(const TileFormat& format, const Source& source, unsigned tile) {
    const unsigned record = tile / 2 * format.record_bytes();
    const uint8_t* multipliers =
        source.multipliers + (record + tile % 2 * (format.multiplier_bytes() / 2));
    scales_.Load(format.scale_type, source.scales + record);
    LoadBytes<kBytes>(multipliers, of_scales_);
    if (format.has_offsets) {
      offsets_.Load(format.scale_type, source.scales + record + format.offsets_at());
#ifdef PROBE_ONES
      LoadBytes<kBytes>(multipliers + format.multiplier_bytes(), of_offsets_);
#else
      const unsigned quarter = threadIdx.x % 4 * (kBytes / 4);
      LoadBytes<kBytes / 4>(multipliers + format.multiplier_bytes() + quarter, of_offsets_);
#endif
    }
    tables_ = source.tables;
  }

  __device__ uint32_t zero(const TileFormat& format, int /*span*/, int /*row*/) const {
    return format.zero;
  }
  __device__ float2 scales(const TileFormat& format, int span) const {
    return Multiplied(scales_.At(format.scale_type, 0), of_scales_, span);
  }
  __device__ float2 offsets(const TileFormat& format, int span) const {
    return Multiplied(offsets_.At(format.scale_type, 0), of_offsets_, span);
  }
  __device__ float2 offsets(const TileFormat& format) const {
    return offsets_.At(format.scale_type, 0);
  }
  // For half of the 32 columns whose number is that of the lane among its four.
  __device__ float2 offset_multipliers(int half) const {
    return Multiplied({1, 1}, of_offsets_, half * kSpans / 8);
  }
  static __device__ void PrefetchTile(const TileFormat& format, const Source& source,
                                      unsigned tile) {
    Prefetch(source.scales + tile / 2 * format.record_bytes() +
             threadIdx.x % 4 * (format.record_bytes() / 4));
  }

 private:
  static constexpr MultiplierType kType = TunedTwoLevelKind(kElement, kTileColumns / kSpans).type;
  static constexpr int kBytes = 2 * kSpans * BitsOf(kType) / 8;  // Of two rows in one tile.
  using Codes = uint32_t[kBytes / 4];

  // `biased` is a code in the mantissa of `power`, where it reads as that power plus the code. The
  // value is an F16, so both products are exact.
  static __device__ float Times(float value, uint32_t biased, float power) {
    return fmaf(__uint_as_float(biased), value, -(power + ZeroOf(kType)) * value);
  }

  __device__ float2 Multiplied(float2 values, const Codes& codes, int span) const {
    const auto bits = [](float power) { return __float_as_uint(power); };
    if constexpr (kType == MultiplierType::kLookedUp) {
      const uint32_t both = codes[span / 2] >> span % 2 * 16;
      const float addend = __ldg(&tables_->addend);
      return {fmaf(values.x, __ldg(&tables_->multipliers[both & 0xff]), addend),
              fmaf(values.y, __ldg(&tables_->multipliers[both >> 8 & 0xff]), addend)};
    } else if constexpr (BitsOf(kType) == 8) {
      const auto biased = [&](int row) {
        return PickBytes(codes[span / 2], bits(0x1p15F), 0x7604 + (span % 2 * 2 + row) * 0x10);
      };
      return {Times(values.x, biased(0), 0x1p15F), Times(values.y, biased(1), 0x1p15F)};
    } else {
      const int at = span % 4 * 8;
      const uint32_t both = at < 12 ? codes[span / 4] << (12 - at) : codes[span / 4] >> (at - 12);
      return {Times(values.x, MaskAndOr(both, 0xf000, bits(0x1p11F)), 0x1p11F),
              Times(values.y, MaskAndOr(both, 0xf0000, bits(0x1p7F)), 0x1p7F)};
    }
  }

  StoredPairs<kElement, 1> scales_;
  StoredPairs<kElement, 1> offsets_;
  Codes of_scales_ = {};
  Codes of_offsets_ = {};
  const Tables* tables_ = nullptr;
};

}  // namespace qlinear::cuda
