// As record.cuh, for scales and offsets that have multipliers. A record then covers two tiles.
#pragma once

#include "kernels/cuda/record.cuh"

namespace qlinear::cuda {

template <Element kElement, int kSpans, Space kSpace>
class TwoLevelParameters {
 public:
  static constexpr unsigned kTiles = 2;

  struct Source {
    const uint8_t* scales;
    const uint8_t* multipliers;
    const Tables* tables;
  };

  // For loading the same `tile` of each record, which is 0 or 1.
  static __device__ Source Find(const TileFormat& format, const uint8_t* record, unsigned tile,
                                const Tables* tables) {
    const unsigned row = FirstRowOfLane();
    const unsigned slot = (tile * kPanelRows + row) * kSpans + Quarters<kSpans>::FirstHeld();
    record -= tile * (format.record_bytes() / 2);
    Source source{record + row * SizeOf(format.scale_type),
                  record + (format.multipliers_at() + slot * BitsOf(kType) / 8), tables};
    if constexpr (kSpace == Space::kGlobal) {
      KeepInRegisters(source.scales);
      KeepInRegisters(source.multipliers);
    }
    return source;
  }

  __device__ void Load(const TileFormat& format, const Source& source, unsigned tile) {
    const uint64_t skip = uint64_t{tile} * (format.record_bytes() / 2);
    scales_.Load(format.scale_type, source.scales + skip);
    LoadBytes<kBytes, kSpace>(source.multipliers + skip, &of_scales_);
    if (format.has_offsets) {
      offsets_.Load(format.scale_type, source.scales + skip + format.offsets_at());
      LoadBytes<kBytes, kSpace>(source.multipliers + skip + format.multiplier_bytes(),
                                &of_offsets_);
    }
    tables_ = source.tables;
  }

  __device__ uint32_t zero(const TileFormat& format, int /*span*/, int /*row*/) const {
    return format.zero;
  }
  __device__ float2 scales(const TileFormat& format, int span) const {
    return Quarters<kSpans>::Share(
        Multiplied(scales_.At(format.scale_type, 0), of_scales_, span % kHeld), span);
  }
  // These two are left apart, and the multipliers are the lane's own.
  __device__ float2 offsets(const TileFormat& format) const {
    return offsets_.At(format.scale_type, 0);
  }
  __device__ float2 offset_multipliers(int held) const {
    return Multiplied({1, 1}, of_offsets_, held);
  }

 private:
  static constexpr MultiplierType kType = TunedTwoLevelKind(kElement, kTileColumns / kSpans).type;
  static constexpr int kHeld = Quarters<kSpans>::kHeld;
  static constexpr int kBytes = 2 * kHeld * BitsOf(kType) / 8;
  static_assert(kBytes <= sizeof(uint32_t));

  // `biased` is a code in the mantissa of `power`, where it reads as that power plus the code. The
  // value is an F16, so both products are exact.
  static __device__ float Times(float value, uint32_t biased, float power) {
    return fmaf(__uint_as_float(biased), value, -(power + ZeroOf(kType)) * value);
  }

  __device__ float2 Multiplied(float2 values, uint32_t codes, int held) const {
    const auto bits = [](float power) { return __float_as_uint(power); };
    if constexpr (kType == MultiplierType::kLookedUp) {
      const uint32_t both = codes >> held * 16;
      const float addend = __ldg(&tables_->addend);
      return {fmaf(values.x, __ldg(&tables_->multipliers[both & 0xff]), addend),
              fmaf(values.y, __ldg(&tables_->multipliers[both >> 8 & 0xff]), addend)};
    } else if constexpr (BitsOf(kType) == 8) {
      const auto biased = [&](int row) {
        return PickBytes(codes, bits(0x1p15F), 0x7604 + (2 * held + row) * 0x10);
      };
      return {Times(values.x, biased(0), 0x1p15F), Times(values.y, biased(1), 0x1p15F)};
    } else {
      const int at = held * 8;
      const uint32_t both = at < 12 ? codes << (12 - at) : codes >> (at - 12);
      return {Times(values.x, MaskAndOr(both, 0xf000, bits(0x1p11F)), 0x1p11F),
              Times(values.y, MaskAndOr(both, 0xf0000, bits(0x1p7F)), 0x1p7F)};
    }
  }

  StoredPairs<kElement, 1, kSpace> scales_;
  StoredPairs<kElement, 1, kSpace> offsets_;
  uint32_t of_scales_ = 0;
  uint32_t of_offsets_ = 0;
  const Tables* tables_ = nullptr;
};

}  // namespace qlinear::cuda
