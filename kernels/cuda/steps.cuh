// Tensor-core steps that one warp takes by itself, as every GPU can.
//
// The weights are the A operand and the batch is the 8-wide B operand, so eight rows cost what one
// does.
#pragma once

#include <array>

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/ptx.cuh"

namespace qlinear::cuda {

// [t][0..1] are of the lane's first matrix row, and [t][2..3] of its second.
template <size_t kBatchTiles>
using Sums = std::array<float[4], kBatchTiles>;

// Of the lane's first sum in a batch tile. It has the next operand row too.
__device__ inline unsigned FirstOperandRowOfLane() { return threadIdx.x % 4 * 2; }

// Each method starts from zero. `input(t, i)` is the lane's word i of batch tile t, as StagedLayout
// counts them.
template <typename Pair, size_t kBatchTiles, typename Input>
struct WarpSteps {
  // `weights(step)` gives the lane's four pairs, each as one or more terms.
  template <int kSteps>
  __device__ Sums<kBatchTiles> Chain(auto weights, int first_step) const {
    Sums<kBatchTiles> part = {};
#pragma unroll
    for (int step = first_step; step < first_step + kSteps; ++step) {
      const auto pairs = weights(step);
#pragma unroll
      for (size_t i = 0; i < pairs[0].size(); ++i) {
        const uint32_t a[4] = {pairs[0][i], pairs[1][i], pairs[2][i], pairs[3][i]};
#pragma unroll
        for (size_t t = 0; t < kBatchTiles; ++t)
          Mma<Pair>(part[t], a, input(t, 2 * step), input(t, 2 * step + 1));
      }
    }
    return part;
  }

  __device__ Sums<kBatchTiles> HalfStep(uint32_t first_row, uint32_t second_row, int word) const {
    Sums<kBatchTiles> part = {};
#pragma unroll
    for (size_t t = 0; t < kBatchTiles; ++t)
      HalfMma<Pair>(part[t], first_row, second_row, input(t, word));
    return part;
  }

  __device__ Sums<kBatchTiles> OverSums(const float (&multipliers)[4]) const {
    Sums<kBatchTiles> part = {};
#pragma unroll
    for (size_t t = 0; t < kBatchTiles; ++t) {
#pragma unroll
      for (int i = StagedLayout::kValueWords; i < StagedLayout::kValueWords + 4; i += 2)
        Tf32Mma(part[t], multipliers, input(t, i), input(t, i + 1));
    }
    return part;
  }

  Input input;
};

}  // namespace qlinear::cuda
