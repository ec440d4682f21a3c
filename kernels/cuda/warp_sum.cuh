// One warp's part of the main loop: it multiplies tiles, and keeps their running sums.
//
// The weights are the tensor cores' A operand and the batch is the 8-wide B operand, so eight rows
// cost what one does.
#pragma once

#include "kernels/cuda/fragment.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/record.cuh"

namespace qlinear::cuda {

template <Element kElement, typename Pair, int kSpan, Records kRecords, int kPanels,
          int kBatchTiles>
class WarpSum {
 public:
  static constexpr BlockShape kShape{kPanels, kBatchTiles};
  static constexpr int kRegisters = RegistersFor(kElement, kSpan, kRecords, kShape);

  __device__ WarpSum(const TileFormat& format, const MatrixView& matrix)
      : format_(WithConstants(format)) {
#pragma unroll
    for (unsigned p = 0; p < kPanels; ++p) {
      // Past the edge of the matrix or the batch, repeating the last is cheaper than a branch.
      unsigned panel = blockIdx.y * kPanels + p;
      if (p > 0) panel = min(panel, (matrix.rows - 1U) / kPanelRows);
      codes_at_[p] =
          matrix.codes + uint64_t{panel * format_.tiles} * kTileBytes + lane() * Codes::kLaneStride;
      KeepInRegisters(codes_at_[p]);
      const uint64_t first_record = panel * format_.records;
      records_at_[p] = Record::Find(
          format_, matrix.records + first_record * (1U * format_.record_bytes()), lane() / 4 * 2);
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
#pragma unroll
      for (int i = 0; i < 4; ++i)
        input_[t][i] = input_at_[t][uint64_t{tile} * kPairVectors + 8 * i];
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
          return codes_[p].template Decode<Pair>(pair, record.zero(format_, s, pair % 2));
        };
        AddSpan(weights, s, record.scales(format_, s), sums_[p]);
      }
      if (!format_.has_offsets) continue;
      // An offset is the scale of a matrix of ones.
      const auto ones = [](int /*pair*/) { return PowerOfTwo<Pair>(0); };
#pragma unroll
      for (int s = 0; s < kSpans; ++s) AddSpan(ones, s, record.offsets(format_, s), sums_[p]);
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
  static constexpr unsigned kPairVectors = 2 * kTileColumns / kRunLength;  // See PairedIndex.

  using Codes = Fragment<kElement>;
  using Record = Parameters<kElement, kSpans>;
  // Sums [t][0..1] are of the lane's first matrix row, and [t][2..3] of its second.
  using Sums = float[kBatchTiles][4];

  static __device__ unsigned lane() { return threadIdx.x; }

  // The same format, but the compiler can see what this kernel takes for granted.
  static __device__ TileFormat WithConstants(TileFormat format) {
    constexpr ElementInfo kInfo = InfoOf(kElement);
    format.element = kElement;
    format.record_spans = kSpans;
    format.rows_share_slot = false;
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
#pragma unroll
    for (int step = 0; step < kSpanSteps; step += kChainSteps)
      AddChain(weight, span * kSpanSteps + step, factors, sums);
  }

  template <typename WeightOfPair>
  __device__ void AddChain(WeightOfPair weight, int first_step, float2 factors, Sums& sums) const {
    Sums part = {};
#pragma unroll
    for (int step = first_step; step < first_step + kChainSteps; ++step) {
      const uint32_t a[4] = {weight(4 * step), weight(4 * step + 1), weight(4 * step + 2),
                             weight(4 * step + 3)};
#pragma unroll
      for (int t = 0; t < kBatchTiles; ++t) {
        const uint4& x = input_[t][step / 2];
        Mma<Pair>(part[t], a, step % 2 == 0 ? x.x : x.z, step % 2 == 0 ? x.y : x.w);
      }
    }
#pragma unroll
    for (int t = 0; t < kBatchTiles; ++t) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        sums[t][i] = fmaf(part[t][i], i < 2 ? factors.x : factors.y, sums[t][i]);
      }
    }
  }

  const TileFormat format_;
  const uint8_t* codes_at_[kPanels];
  typename Record::Source records_at_[kPanels];
  const uint4* input_at_[kBatchTiles];

  Codes codes_[kPanels];
  Record records_[kPanels];
  uint4 input_[kBatchTiles][4];  // Two registers for each step.
  Sums sums_[kPanels] = {};
};

}  // namespace qlinear::cuda
