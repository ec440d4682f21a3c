// One warp's part of the main loop: it multiplies tiles, and keeps their running sums.
//
// The weights are the tensor cores' A operand and the batch is the 8-wide B operand, so eight rows
// cost what one does.
#pragma once

#include "kernels/cuda/codebook.cuh"
#include "kernels/cuda/fragment.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/record.cuh"
#include "kernels/cuda/two_level_record.cuh"

namespace qlinear::cuda {

template <Element kElement, typename Pair, int kSpan, Records kRecords, int kPanels,
          int kBatchTiles>
class WarpSum {
 public:
  static constexpr BlockShape kShape{kPanels, kBatchTiles};
  static constexpr int kRegisters = RegistersFor(kElement, kSpan, kRecords, kShape);

  __device__ WarpSum(const TileFormat& format, const MatrixView& matrix)
      : format_(WithConstants(format)), codebook_(matrix.tables) {
#pragma unroll
    for (unsigned p = 0; p < kPanels; ++p) {
      // Past the edge of the matrix or the batch, repeating the last is cheaper than a branch.
      unsigned panel = blockIdx.y * kPanels + p;
      if (p > 0) panel = min(panel, (matrix.rows - 1U) / kPanelRows);
      codes_at_[p] =
          matrix.codes + uint64_t{panel * format_.tiles} * kTileBytes + lane() * Codes::kLaneStride;
      KeepInRegisters(codes_at_[p]);
      const uint64_t first_record = panel * format_.records;
      records_at_[p] =
          Record::Find(format_, matrix.records + first_record * (1U * format_.record_bytes()),
                       lane() / 4 * 2, matrix.tables);
    }
  }

  __device__ void FindInput(const GemvJob& job) {
#pragma unroll
    for (unsigned t = 0; t < kBatchTiles; ++t) {
      const unsigned row =
          min((blockIdx.x * kBatchTiles + t) * kBatchTile + lane() / 4, job.operand_rows - 1U);
      input_at_[t] = reinterpret_cast<const uint4*>(job.staged) +
                     (row / 2 * format_.tiles * kPairVectors + row % 2 * 4 + lane() % 4);
      KeepInRegisters(input_at_[t]);
    }
  }

  __device__ void FetchWeights(unsigned tile) {
#pragma unroll
    for (int p = 0; p < kPanels; ++p) codes_[p].Load(codes_at_[p] + uint64_t{tile} * kTileBytes);
#pragma unroll
    for (int p = 0; p < kPanels; ++p) records_[p].Load(format_, records_at_[p], tile);
  }

  __device__ void FetchInput(unsigned tile) {
#pragma unroll
    for (int t = 0; t < kBatchTiles; ++t) {
      const uint4* lines = input_at_[t] + uint64_t{tile} * kPairVectors;
#pragma unroll
      for (int i = 0; i < 4; ++i) input_[t][i] = lines[8 * i];
      if (kHasSums) input_sums_[t] = As<PairedLayout::Sums>(lines + 8 * 4);
    }
  }

  // Adds the tile that was fetched last.
  __device__ void Add() {
#pragma unroll
    for (int p = 0; p < kPanels; ++p) {
      const Record& record = records_[p];
#pragma unroll
      for (int s = 0; s < kSpans; ++s) {
        // Codes minus zero points are exact operands. The scales meet their sum in F32.
        const auto weights = [&](int pair) {
          if constexpr (InfoOf(kElement).is_codebook()) {
            return codebook_.LookUp(codes_[p].Nibbles(pair / 4), pair);
          } else {
            const uint32_t zero = record.zero(format_, s, pair % 2);
            return Terms<1>{codes_[p].template Decode<Pair>(pair, zero)};
          }
        };
        AddSpan(weights, s, record.scales(format_, s), sums_[p]);
      }
      if (format_.has_offsets) AddOffsets(record, sums_[p]);
    }
  }

  // Moves the sums out, as [operand row][matrix row]. A split row's low term joins its high one.
  __device__ void Flush(float* to, bool is_split) {
    constexpr float kFactor = Codes::template kMissingFactor<Pair>;
#pragma unroll
    for (int p = 0; p < kPanels; ++p) {
#pragma unroll
      for (int t = 0; t < kBatchTiles; ++t) {
        float (&sums)[4] = sums_[p][t];
        if (is_split) {
          sums[0] += sums[1];
          sums[2] += sums[3];
        }
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const unsigned operand_row = t * kBatchTile + lane() % 4 * 2 + i;
          const unsigned row = p * kPanelRows + lane() / 4 * 2;
          As<float2>(to + operand_row * SumPitch(kShape) + row) = {kFactor * sums[i],
                                                                   kFactor * sums[i + 2]};
          sums[i] = sums[i + 2] = 0;
        }
      }
    }
  }

 private:
  static constexpr unsigned kTileBytes = TileBytes(InfoOf(kElement).bits);
  static constexpr int kSpans = kTileColumns / kSpan;
  static constexpr int kSpanSteps = kSpan / 16;
  // A tensor-core step waits for the one before it, so a long span is summed in two chains.
  static constexpr int kChainSteps = std::min(kSpanSteps, 4);
  static constexpr bool kHasSums =
      kRecords == Records::kTwoLevel && TunedTwoLevelKind(kElement, kSpan).has_offsets;
  // Of a tile of two rows.
  static constexpr unsigned kPairVectors = PairedLayout{1, kHasSums}.tile_bytes() / sizeof(uint4);

  using Codes = Fragment<kElement>;
  using Record =
      std::conditional_t<kRecords == Records::kTwoLevel, TwoLevelParameters<kElement, kSpans>,
                         Parameters<kElement, kSpans>>;
  // Sums [t][0..1] are of the lane's first matrix row, and [t][2..3] of its second.
  using Sums = std::array<float[4], kBatchTiles>;

  static __device__ unsigned lane() { return threadIdx.x; }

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

  // sums += factors · (weights · input), over one span.
  template <typename WeightOfPair>
  __device__ void AddSpan(WeightOfPair weight, int span, float2 factors, Sums& sums) const {
    if constexpr (kSpanSteps == 0) {
      AddScaled(factors, HalfStep(weight, span), sums);
    } else {
#pragma unroll
      for (int step = 0; step < kSpanSteps; step += kChainSteps)
        AddScaled(factors, Chain(weight, span * kSpanSteps + step), sums);
    }
  }

  template <typename WeightOfPair>
  __device__ Sums Chain(WeightOfPair weight, int first_step) const {
    Sums part = {};
#pragma unroll
    for (int step = first_step; step < first_step + kChainSteps; ++step) {
      const std::array pairs{weight(4 * step), weight(4 * step + 1), weight(4 * step + 2),
                             weight(4 * step + 3)};
#pragma unroll
      for (size_t i = 0; i < pairs[0].size(); ++i) {
        const uint32_t a[4] = {pairs[0][i], pairs[1][i], pairs[2][i], pairs[3][i]};
#pragma unroll
        for (int t = 0; t < kBatchTiles; ++t)
          Mma<Pair>(part[t], a, Input(t, 2 * step), Input(t, 2 * step + 1));
      }
    }
    return part;
  }

  template <typename WeightOfPair>
  __device__ Sums HalfStep(WeightOfPair weight, int index) const {
    Sums part = {};
#pragma unroll
    for (int t = 0; t < kBatchTiles; ++t)
      HalfMma<Pair>(part[t], weight(2 * index)[0], weight(2 * index + 1)[0], Input(t, index));
    return part;
  }

  __device__ void AddOffsets(const Record& record, Sums& sums) const {
    if constexpr (kRecords != Records::kTwoLevel) {
      // An offset is the scale of a matrix of ones.
      const auto ones = [](int /*pair*/) { return Terms<1>{PowerOfTwo<Pair>(0)}; };
#pragma unroll
      for (int s = 0; s < kSpans; ++s) AddSpan(ones, s, record.offsets(format_, s), sums);
    } else if constexpr (kHasSums) {
      AddScaled(record.offsets(format_), MultipliedInputSums(record), sums);
    }
  }

  // Σ multiplier · (the sum of the span's inputs), over a tile. A lane's multipliers and its sums
  // are of the same 32 columns, which is just how a TF32 step takes them.
  __device__ Sums MultipliedInputSums(const Record& record) const {
    const float2 first = record.offset_multipliers(0);
    const float2 last = record.offset_multipliers(kSpans / 4 - 1);
    const float multipliers[4] = {first.x, first.y, last.x, last.y};
    Sums part = {};
#pragma unroll
    for (int t = 0; t < kBatchTiles; ++t) {
      const auto& [halves, past_tf32] = input_sums_[t];
      Tf32Mma(part[t], multipliers, halves[0], halves[1]);
      Tf32Mma(part[t], multipliers, past_tf32[0], past_tf32[1]);
    }
    return part;
  }

  __device__ uint32_t Input(int batch_tile, int half_step) const {
    const uint4& x = input_[batch_tile][half_step / 4];
    return std::array{x.x, x.y, x.z, x.w}[half_step % 4];
  }

  static __device__ void AddScaled(float2 factors, const Sums& part, Sums& sums) {
#pragma unroll
    for (int t = 0; t < kBatchTiles; ++t) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums[t][i] = fmaf(part[t][i], i < 2 ? factors.x : factors.y, sums[t][i]);
      }
    }
  }

  const TileFormat format_;
  const Codebook<kElement, Pair> codebook_;
  const uint8_t* codes_at_[kPanels];
  typename Record::Source records_at_[kPanels];
  const uint4* input_at_[kBatchTiles];

  Codes codes_[kPanels];
  Record records_[kPanels];
  uint4 input_[kBatchTiles][4];  // Two registers for each step.
  PairedLayout::Sums input_sums_[kBatchTiles];
  Sums sums_[kPanels] = {};
};

}  // namespace qlinear::cuda
