// One warp's part of the GEMV: it loads tiles into its registers, and keeps their running sums.
#pragma once

#include "kernels/cuda/panel_tile.cuh"

namespace qlinear::cuda {

template <typename Tile, int kPanels, int kBatchTiles>
class WarpSum {
 public:
  static constexpr BlockShape kShape{kPanels, kBatchTiles};
  static constexpr int kRegisters = Tile::Registers(kShape);

  __device__ WarpSum(const TileFormat& format, const MatrixView& matrix)
      : format_(Tile::WithConstants(format)), codebook_(matrix.tables) {
#pragma unroll
    for (unsigned p = 0; p < kPanels; ++p) {
      // Past the edge of the matrix or the batch, repeating the last is cheaper than a branch.
      unsigned panel = blockIdx.y * kPanels + p;
      if (p > 0) panel = min(panel, (matrix.rows - 1U) / kPanelRows);
      codes_at_[p] = matrix.codes + uint64_t{panel * format_.tiles} * Tile::kBytes +
                     lane() * Tile::Codes::kLaneStride;
      KeepInRegisters(codes_at_[p]);
      const uint64_t first_record = panel * format_.records;
      // Slices and warps come in even numbers, so a warp takes the same tile of each record.
      records_at_[p] =
          Record::Find(format_, matrix.records + first_record * (1U * format_.record_bytes()),
                       threadIdx.y % Record::kTiles, matrix.tables);
    }
  }

  __device__ void FindInput(const ProductJob& job) {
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
    for (int p = 0; p < kPanels; ++p)
      tiles_[p].codes.Load(codes_at_[p] + uint64_t{tile} * Tile::kBytes);
#pragma unroll
    for (int p = 0; p < kPanels; ++p) tiles_[p].record.Load(format_, records_at_[p], tile);
  }

  __device__ void FetchInput(unsigned tile) {
#pragma unroll
    for (int t = 0; t < kBatchTiles; ++t) {
      const uint4* lines = input_at_[t] + uint64_t{tile} * kPairVectors;
#pragma unroll
      for (int i = 0; i < kLines; ++i) steps_.input.lines[t][i] = lines[8 * i];
    }
  }

  // Adds the tile that was fetched last.
  __device__ void Add() {
#pragma unroll
    for (int p = 0; p < kPanels; ++p) tiles_[p].AddTo(sums_[p], steps_, format_, codebook_);
  }

  // Moves the sums out, as [operand row][matrix row].
  __device__ void Flush(float* to, bool is_split) {
#pragma unroll
    for (int p = 0; p < kPanels; ++p) {
#pragma unroll
      for (int t = 0; t < kBatchTiles; ++t) {
        float (&sums)[4] = sums_[p][t];
        Tile::EndSlice(sums, is_split);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const unsigned operand_row = t * kBatchTile + FirstOperandRowOfLane() + i;
          const unsigned row = p * kPanelRows + FirstRowOfLane();
          As<float2>(to + operand_row * SumPitch(kShape) + row) = {sums[i], sums[i + 2]};
          sums[i] = sums[i + 2] = 0;
        }
      }
    }
  }

 private:
  using Record = Tile::Record;
  static constexpr int kLines = StagedLayout{.has_sums = Tile::kNeedsSums}.lines();
  static constexpr unsigned kPairVectors = kLines * 2 * StagedLayout::kLineBytes / sizeof(uint4);

  struct InputInRegisters {
    __device__ uint32_t operator()(size_t batch_tile, int word) const {
      const uint4& x = lines[batch_tile][word / 4];
      return std::array{x.x, x.y, x.z, x.w}[word % 4];
    }

    uint4 lines[kBatchTiles][kLines];
  };

  static __device__ unsigned lane() { return threadIdx.x; }

  const TileFormat format_;
  const Tile::Values codebook_;
  const uint8_t* codes_at_[kPanels];
  Record::Source records_at_[kPanels];
  const uint4* input_at_[kBatchTiles];

  Tile tiles_[kPanels];
  WarpSteps<typename Tile::Pair, kBatchTiles, InputInRegisters> steps_;
  Sums<kBatchTiles> sums_[kPanels] = {};
};

}  // namespace qlinear::cuda
