// A lane's share of a record in the main loop: two neighbouring rows' parameters for a whole tile.
//
// Loading is kept apart from decoding, so that all of a tile's loads are in flight together.
#pragma once

#include <algorithm>

#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/ptx.cuh"
#include "kernels/format/tile.h"

namespace qlinear::cuda {

// In as few instructions as there can be.
template <int kBytes, Space kSpace = Space::kGlobal>
__device__ void LoadBytes(const uint8_t* from, uint32_t* to) {
  const auto load = [&](auto value) {
    return kSpace == Space::kGlobal ? __ldca(&As<decltype(value)>(from))
                                    : As<decltype(value)>(from);
  };
  if constexpr (kBytes == 1) {
    *to = load(uint8_t());
  } else if constexpr (kBytes == 2) {
    *to = load(uint16_t());
  } else if constexpr (kBytes == 4) {
    *to = load(uint32_t());
  } else {
    const auto words = load(std::conditional_t<kBytes == 8, uint2, uint4>());
    static_assert(kBytes == sizeof(words));
    memcpy(to, &words, kBytes);
  }
}

// Within its panel. The lane has the next row too.
__device__ inline unsigned FirstRowOfLane() { return threadIdx.x / 4 * 2; }

// Four lanes have the same two rows. Where a tile has enough spans, each lane loads and decodes the
// values of a quarter, which spares its registers.
template <int kSpans>
struct Quarters {
  static constexpr int kLanes = 4;
  static constexpr int kHeld = kSpans >= kLanes ? kSpans / kLanes : kSpans;

  // Counted in values, from the start of the two rows.
  static __device__ unsigned FirstHeld() {
    return kHeld == kSpans ? 0 : threadIdx.x % kLanes * 2 * kHeld;
  }

  // The values of a span, given each lane's own of index `span % kHeld`. The whole warp must ask.
  static __device__ float2 Share(float2 own, int span) {
    if constexpr (kHeld == kSpans) return own;
    return {__shfl_sync(~0U, own.x, span / kHeld, kLanes),
            __shfl_sync(~0U, own.y, span / kHeld, kLanes)};
  }
};

// Two scales, or two offsets, for each span, as stored.
template <Element kElement, int kSpans, Space kSpace>
class StoredPairs {
 public:
  __device__ void Load(FloatType type, const uint8_t* held) {
    if constexpr (kAreBytes) {
      LoadBytes<2 * kHeld, kSpace>(held, words_);
    } else if (type == FloatType::kF32) {
      LoadBytes<8 * kHeld, kSpace>(held, words_);
    } else {
      LoadBytes<4 * kHeld, kSpace>(held, words_);
    }
  }

  __device__ float2 At(FloatType type, int span) const {
    return Quarters<kSpans>::Share(Decode(type, span % kHeld), span);
  }

 private:
  static constexpr bool kAreBytes = InfoOf(kElement).has_byte_scales();
  static constexpr int kHeld = Quarters<kSpans>::kHeld;

  __device__ float2 Decode(FloatType type, int index) const {
    if constexpr (kAreBytes) {
      const uint32_t pair = words_[index / 2] >> index % 2 * 16;
      if (type == FloatType::kE8M0) return {FromE8M0(pair & 0xff), FromE8M0(pair >> 8 & 0xff)};
      return __half22float2(__nv_cvt_fp8x2_to_halfraw2(pair, __NV_E4M3));
    } else {
      if (type == FloatType::kF32)
        return {__uint_as_float(words_[2 * index]), __uint_as_float(words_[2 * index + 1])};
      if (type == FloatType::kF16) return __half22float2(BitCast<half2>(words_[index]));
      return {__uint_as_float(words_[index] << 16), __uint_as_float(words_[index] & 0xffff0000)};
    }
  }

  uint32_t words_[2 * kHeld] = {};
};

template <Element kElement, int kSpans, Space kSpace>
class Parameters {
 public:
  static constexpr unsigned kTiles = 1;  // That a record covers.

  // Where a lane's share of a panel's first record lies.
  struct Source {
    const uint8_t* scales;
    const uint8_t* zeros;
    unsigned stride;  // From tile to tile.
  };

  static __device__ Source Find(const TileFormat& format, const uint8_t* record, unsigned /*tile*/,
                                const Tables* /*tables*/) {
    const unsigned slot = FirstRowOfLane() * kSpans;
    Source source{record + (slot + Quarters<kSpans>::FirstHeld()) * SizeOf(format.scale_type),
                  record + (format.zeros_at() + slot * kZeroBits / 8),
                  format.records == 1 ? 0U : format.record_bytes()};
    if constexpr (kSpace == Space::kGlobal) {
      KeepInRegisters(source.scales);
      KeepInRegisters(source.zeros);
      KeepInRegisters(source.stride);
    }
    return source;
  }

  __device__ void Load(const TileFormat& format, const Source& source, unsigned tile) {
    const uint64_t skip = uint64_t{tile} * source.stride;
    scales_.Load(format.scale_type, source.scales + skip);
    if (format.has_offsets)
      offsets_.Load(format.scale_type, source.scales + skip + format.offsets_at());
    if (format.zero_bits != 0)
      LoadBytes<kSpans * kZeroBits / 4, kSpace>(source.zeros + skip, zeros_);
  }

  __device__ uint32_t zero(const TileFormat& format, int span, int row) const {
    if (format.zero_bits == 0) return format.zero;
    const int bit = (2 * span + row) * kZeroBits;
    return zeros_[bit / 32] >> bit % 32 & ((1U << kZeroBits) - 1);
  }

  __device__ float2 scales(const TileFormat& format, int span) const {
    const float2 stored = scales_.At(format.scale_type, span);
    if (!format.scales_divide) return stored;
    return {Reciprocal(stored.x), Reciprocal(stored.y)};
  }

  __device__ float2 offsets(const TileFormat& format, int span) const {
    return offsets_.At(format.scale_type, span);
  }

 private:
  using Pairs = StoredPairs<kElement, kSpans, kSpace>;
  static constexpr int kZeroBits = ZeroBits(InfoOf(kElement).bits);

  Pairs scales_;
  Pairs offsets_;
  uint32_t zeros_[CeilDiv(kSpans * kZeroBits, 16)] = {};
};

}  // namespace qlinear::cuda
