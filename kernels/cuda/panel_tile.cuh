// The arithmetic of one tile of one panel. The GEMV and the GEMM both go through it, and so round
// alike. They differ in their `Steps`, which multiply decoded weights with a tile of the input.
#pragma once

#include "kernels/cuda/codebook.cuh"
#include "kernels/cuda/fragment.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/record.cuh"
#include "kernels/cuda/steps.cuh"
#include "kernels/cuda/two_level_record.cuh"

namespace qlinear::cuda {

template <Element kElement, typename OperandPair, int kSpan, Records kRecords, Space kSpace>
class PanelTile {
 public:
  static constexpr int kSpans = kTileColumns / kSpan;
  using Pair = OperandPair;
  using Codes = Fragment<kElement>;
  using Values = Codebook<kElement, Pair>;
  using Record = std::conditional_t<kRecords == Records::kTwoLevel,
                                    TwoLevelParameters<kElement, kSpans, kSpace>,
                                    Parameters<kElement, kSpans, kSpace>>;

  static constexpr unsigned kBytes = TileBytes(InfoOf(kElement).bits);
  static constexpr bool kNeedsSums =
      kRecords == Records::kTwoLevel && TunedTwoLevelKind(kElement, kSpan).has_offsets;
  static constexpr int Registers(BlockShape shape) {
    return RegistersFor(kElement, kSpan, kRecords, shape);
  }

  // The same format, but the compiler can see what this kernel takes for granted.
  static __device__ TileFormat WithConstants(TileFormat format) {
    constexpr ElementInfo kInfo = InfoOf(kElement);
    format.element = kElement;
    format.rows_share_slot = false;
    if constexpr (kRecords == Records::kTwoLevel) {
      constexpr TwoLevelKind kKind = TunedTwoLevelKind(kElement, kSpan);
      format.record_spans = 1;
      format.multipliers = kKind.type;
      format.multiplier_span = kSpan;
      format.scale_type = kKind.scale_type;
      format.has_offsets = kKind.has_offsets;
      format.zero_bits = 0;
      return format;
    }
    format.record_spans = kSpans;
    format.multipliers = MultiplierType::kNone;
    if (kInfo.has_byte_scales()) format.scale_type = ByteScaleType(kSpan);
    if (!kInfo.is_integer()) {
      format.scales_divide = format.has_offsets = false;
      format.zero_bits = 0;
    }
    return Assuming(kRecords, format);
  }

  // Codes minus zero points are exact operands. The scales meet their sum in F32.
  template <size_t kBatchTiles>
  __device__ void AddTo(Sums<kBatchTiles>& sums, auto& steps, const TileFormat& format,
                        const Values& codebook) const {
#pragma unroll
    for (int s = 0; s < kSpans; ++s) {
      const auto weights = [&](int pair) {
        if constexpr (InfoOf(kElement).is_codebook()) {
          return codebook.LookUp(codes.Nibbles(pair / 4), pair);
        } else {
          return Terms<1>{codes.template Decode<Pair>(pair, record.zero(format, s, pair % 2))};
        }
      };
      AddSpan(sums, steps, weights, s, record.scales(format, s));
    }
    if (format.has_offsets) AddOffsets(sums, steps, format);
  }

  // The sum of a slice, from what AddTo left. A split row's low term joins its high one.
  static __device__ void EndSlice(float (&sums)[4], bool is_split) {
    if (is_split) {
      sums[0] += sums[1];
      sums[2] += sums[3];
    }
#pragma unroll
    for (float& sum : sums) sum *= Codes::template kMissingFactor<Pair>;
  }

  Codes codes;
  Record record;

 private:
  static constexpr int kSpanSteps = kSpan / 16;
  // A tensor-core step waits for the one before it, so a long span is summed in two chains.
  static constexpr int kChainSteps = std::min(kSpanSteps, 4);

  // sums += factors · (weights · input), over one span.
  static __device__ void AddSpan(auto& sums, auto& steps, auto weight, int span, float2 factors) {
    if constexpr (kSpanSteps == 0) {
      AddScaled(sums, factors, steps.HalfStep(weight(2 * span)[0], weight(2 * span + 1)[0], span));
    } else {
      const auto weights_of_step = [&](int step) {
        return std::array{weight(4 * step), weight(4 * step + 1), weight(4 * step + 2),
                          weight(4 * step + 3)};
      };
#pragma unroll
      for (int step = 0; step < kSpanSteps; step += kChainSteps) {
        AddScaled(sums, factors,
                  steps.template Chain<kChainSteps>(weights_of_step, span * kSpanSteps + step));
      }
    }
  }

  __device__ void AddOffsets(auto& sums, auto& steps, const TileFormat& format) const {
    if constexpr (kRecords != Records::kTwoLevel) {
      // An offset is the scale of a matrix of ones.
      const auto ones = [](int /*pair*/) { return Terms<1>{PowerOfTwo<Pair>(0)}; };
#pragma unroll
      for (int s = 0; s < kSpans; ++s) AddSpan(sums, steps, ones, s, record.offsets(format, s));
    } else if constexpr (kNeedsSums) {
      // Σ multiplier · (the sum of the span's inputs). A lane's multipliers and its sums are of the
      // same 32 columns, which is just how a TF32 step takes them.
      const float2 first = record.offset_multipliers(0);
      const float2 last = record.offset_multipliers(kSpans / 4 - 1);
      AddScaled(sums, record.offsets(format), steps.OverSums({first.x, first.y, last.x, last.y}));
    }
  }

  template <size_t kBatchTiles>
  static __device__ void AddScaled(Sums<kBatchTiles>& sums, float2 factors,
                                   const Sums<kBatchTiles>& part) {
#pragma unroll
    for (size_t t = 0; t < kBatchTiles; ++t) {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        sums[t][i] = fmaf(part[t][i], i < 2 ? factors.x : factors.y, sums[t][i]);
    }
  }
};

}  // namespace qlinear::cuda
