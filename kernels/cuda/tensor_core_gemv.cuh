// The main loop: y = x · Wᵀ for every tuned format.
//
// The weights are the tensor cores' A operand and the batch is the 8-wide B operand, so eight rows
// cost what one does. A block takes one or two panels. Their tiles are dealt into slices, each warp
// sums whole slices, and the block adds those up. The count of slices belongs to the layer, so no
// choice of launch changes a bit of the result.
//
// A warp loads a tile straight into registers and uses it at once, and other warps fill the wait.
// That measured faster than deeper pipelines, whether in registers or through cp.async: small
// layers are bound by the count of instructions, and large ones only need enough warps.
#pragma once

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/fragment.cuh"
#include "kernels/cuda/job.cuh"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/record.cuh"

namespace qlinear::cuda {

// One warp's running sums.
template <Element kElement, typename Pair, int kSpan, int kPanels, int kBatchTiles>
class WarpSum {
 public:
  __device__ WarpSum(const TileFormat& format, const MatrixView& matrix) : format_(format) {
#pragma unroll
    for (unsigned p = 0; p < kPanels; ++p) {
      // Past the edge of the matrix or the batch, repeating the last is cheaper than a branch.
      unsigned panel = blockIdx.y * kPanels + p;
      if (p > 0) panel = min(panel, (matrix.rows - 1U) / kPanelRows);
      codes_[p] = matrix.codes + lane() * Fragment<kElement>::kLaneStride +
                  uint64_t{panel * format.tiles} * kTileBytes;
      records_[p] = matrix.records + uint64_t{panel} * (1U * format.spans * format.record_bytes);
      KeepInRegisters(codes_[p]);
      KeepInRegisters(records_[p]);
    }
  }

  __device__ void FetchWeights(unsigned tile) {
#pragma unroll
    for (int p = 0; p < kPanels; ++p) fragments_[p].Load(codes_[p] + uint64_t{tile} * kTileBytes);
  }

  __device__ void FindInput(const GemvJob& job) {
#pragma unroll
    for (unsigned t = 0; t < kBatchTiles; ++t) {
      const unsigned row =
          min((blockIdx.x * kBatchTiles + t) * kBatchTile + lane() / 4, job.operand_rows - 1U);
      input_[t] = reinterpret_cast<const uint4*>(job.staged) +
                  (row * format_.tiles * kInputVectors + lane() % 4);
      KeepInRegisters(input_[t]);
    }
  }

  // Adds the tile that was fetched last. The usual kinds of record get copies of the code in which
  // their layout is constant: working it out costs a narrow span more than its weights do.
  __device__ void Add(unsigned tile) {
    if constexpr (kSpans > 1 && (kElement == Element::kU4 || kElement == Element::kU8)) {
      if (format_.scale_type == FloatType::kF16 && !format_.has_offsets) {
        return format_.zero_bits == 0 ? Add(tile, WithF16Scales<0>())
                                      : Add(tile, WithF16Scales<ZeroBits(InfoOf(kElement).bits)>());
      }
    }
    Add(tile, format_);
  }

  // Moves the sums out, as [operand row][matrix row].
  __device__ void Flush(float* to) {
#pragma unroll
    for (int p = 0; p < kPanels; ++p) {
#pragma unroll
      for (int t = 0; t < kBatchTiles; ++t) {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          const unsigned operand_row = t * kBatchTile + lane() % 4 * 2 + i;
          const unsigned row = p * kPanelRows + lane() / 4 * 2;
          As<float2>(to + operand_row * SumPitch({kPanels, kBatchTiles}) + row) = {
              sums_[p][t][i], sums_[p][t][i + 2]};
          sums_[p][t][i] = sums_[p][t][i + 2] = 0;
        }
      }
    }
  }

 private:
  static constexpr unsigned kTileBytes = TileBytes(InfoOf(kElement).bits);
  static constexpr int kSpans = kTileColumns / kSpan;
  static constexpr int kSpanSteps = kSpan / 16;
  static constexpr unsigned kInputVectors = kTileColumns / kRunLength;

  // A lane's part of a tile's input: two registers for each step.
  using Input = uint4[kBatchTiles][kInputVectors / 4];
  // Sums [t][0..1] are of the lane's first matrix row, and [t][2..3] of its second.
  using Sums = float[kBatchTiles][4];

  static __device__ unsigned lane() { return threadIdx.x; }

  __device__ const uint8_t* Record(const TileFormat& format, int panel, unsigned tile,
                                   unsigned span) const {
    return records_[panel] + uint64_t{tile} * (1U * format.record_bytes_per_tile) +
           span * format.record_bytes;
  }

  template <int kZeroBits>
  __device__ TileFormat WithF16Scales() const {
    constexpr int kScaleBytes = kPanelRows * SizeOf(FloatType::kF16);
    return {.zero_bits = kZeroBits,
            .zero = format_.zero,
            .zeros_at = kScaleBytes,
            .record_bytes = kScaleBytes + kPanelRows * kZeroBits / 8,
            .record_bytes_per_tile = format_.record_bytes_per_tile};
  }

  __device__ __forceinline__ void Add(unsigned tile, const TileFormat& format) {
    RowPairParameters<kElement> parameters[kPanels][kSpans];
#pragma unroll
    for (int p = 0; p < kPanels; ++p) {
#pragma unroll
      for (int s = 0; s < kSpans; ++s)
        parameters[p][s].Load(format, Record(format, p, tile, s), lane() / 4);
    }
    Input input;
#pragma unroll
    for (int t = 0; t < kBatchTiles; ++t) {
#pragma unroll
      for (int i = 0; i < 4; ++i) input[t][i] = input_[t][uint64_t{tile} * kInputVectors + 4 * i];
    }
#pragma unroll
    for (int p = 0; p < kPanels; ++p) {
#pragma unroll
      for (int s = 0; s < kSpans; ++s) {
        // Codes minus zero points are exact operands. The scales meet their sum in F32.
        const auto weights = [&](int pair) {
          return fragments_[p].template Decode<Pair>(pair, parameters[p][s].zero(pair % 2));
        };
        AddSpan(weights, input, s, parameters[p][s].scales(format), sums_[p]);
      }
    }
    if (InfoOf(kElement).is_integer() && format.has_offsets) AddOffsets(tile, input);
  }

  // sums += factors · (weights · input), over one span.
  template <typename WeightOfPair>
  static __device__ void AddSpan(WeightOfPair weight, const Input& input, int span, float2 factors,
                                 Sums& sums) {
    Sums part = {};
#pragma unroll
    for (int step = span * kSpanSteps; step < (span + 1) * kSpanSteps; ++step) {
      const uint32_t a[4] = {weight(4 * step), weight(4 * step + 1), weight(4 * step + 2),
                             weight(4 * step + 3)};
#pragma unroll
      for (int t = 0; t < kBatchTiles; ++t) {
        const uint4& x = input[t][step / 2];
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

  // An offset is the scale of a matrix of ones.
  __device__ void AddOffsets(unsigned tile, const Input& input) {
#pragma unroll
    for (int p = 0; p < kPanels; ++p) {
#pragma unroll
      for (int s = 0; s < kSpans; ++s) {
        RawPair<kElement> offsets;
        offsets.Load(format_, Record(format_, p, tile, s) + format_.offsets_at, lane() / 4);
        const auto ones = [](int /*pair*/) { return PowerOfTwo<Pair>(0); };
        AddSpan(ones, input, s, offsets.values(format_), sums_[p]);
      }
    }
  }

  const TileFormat& format_;
  const uint8_t* codes_[kPanels];
  const uint8_t* records_[kPanels];
  const uint4* input_[kBatchTiles];
  Fragment<kElement> fragments_[kPanels];
  Sums sums_[kPanels] = {};
};

// The sum of `count` values that lie kStride apart. Eight loads at a time share their latency.
template <unsigned kStride>
__device__ float SumSlices(const float* values, unsigned count) {
  float sum = 0;
#pragma unroll 1
  for (unsigned first = 0; first < count; first += 8) {
    const auto at = [&](unsigned i) {
      return first + i < count ? values[(first + i) * kStride] : 0;
    };
    sum += ((at(0) + at(1)) + (at(2) + at(3))) + ((at(4) + at(5)) + (at(6) + at(7)));
  }
  return sum;
}

// Block: (kWarpSize, at most as many warps as slices). Shared memory: SliceBytes for each slice.
template <Element kElement, typename Pair, int kSpan, int kPanels, int kBatchTiles>
__global__ void __maxnreg__(RegistersFor(kElement, kSpan, {kPanels, kBatchTiles}))
    TensorCoreGemv(const __grid_constant__ GemvArguments arguments) {
  constexpr BlockShape kShape{kPanels, kBatchTiles};
  constexpr unsigned kRows = kPanels * kPanelRows;
  constexpr unsigned kOperandRows = kBatchTiles * kBatchTile;
  constexpr unsigned kSliceFloats = SliceBytes(kShape) / sizeof(float);
  extern __shared__ __align__(16) float slice_sums[];

  LetNextKernelStart();
  const TileFormat& format = arguments.format;
  const GemvJob job = LoadJob(arguments.jobs);
  const unsigned first_operand_row = blockIdx.x * kOperandRows;
  // The grid fits the largest job of the launch.
  if (blockIdx.y * kRows >= job.matrix.rows || first_operand_row >= job.operand_rows) return;

  // The weights depend on no earlier kernel, so they can be on their way while one finishes.
  WarpSum<kElement, Pair, kSpan, kPanels, kBatchTiles> sum(format, job.matrix);
  unsigned slice = threadIdx.y;
  unsigned tile = slice;
  sum.FetchWeights(tile);
  WaitForPreviousKernel();
  sum.FindInput(job);
  const unsigned thread = threadIdx.y * kWarpSize + threadIdx.x;
  const unsigned row = thread % kRows;
  const Epilogue epilogue(job, blockIdx.y * kRows + row);

#pragma unroll 1
  while (true) {
    sum.Add(tile);
    tile += job.slices;
    if (tile >= format.tiles) {
      sum.Flush(slice_sums + slice * kSliceFloats);
      slice += blockDim.y;
      if (slice >= job.slices) break;
      tile = slice;
    }
    sum.FetchWeights(tile);
  }
  __syncthreads();

  const auto total = [&](unsigned operand_row) {
    return SumSlices<kSliceFloats>(slice_sums + operand_row * SumPitch(kShape) + row, job.slices);
  };
  const unsigned terms = arguments.terms;
  const unsigned end = min(kOperandRows, job.operand_rows - first_operand_row);
#pragma unroll 1
  for (unsigned i = thread / kRows * terms; i < end; i += blockDim.y * kWarpSize / kRows * terms) {
    epilogue.Write((first_operand_row + i) >> (terms - 1),
                   terms == 1 ? total(i) : total(i) + total(i + 1));
  }
}

}  // namespace qlinear::cuda
