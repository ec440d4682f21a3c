// A GEMM block's results in shared memory, and their way out.
#pragma once

#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/gemm/ring.cuh"
#include "kernels/cuda/record.cuh"
#include "kernels/cuda/steps.cuh"

namespace qlinear::cuda {

// The blocks that share a piece of the result. Only Hopper's can be more than one.
template <bool kForHopper>
struct Cluster {
  static __device__ unsigned index() { return blockIdx.x; }
  static __device__ unsigned size() { return 1; }
  static __device__ unsigned rank() { return 0; }
  static __device__ const float* In(unsigned /*rank*/, const float* shared) { return shared; }
  // Of the warps that multiply.
  static __device__ void Sync() {
    asm volatile("bar.sync 1, %0;" ::"n"(kGemmPanels * kWarpSize) : "memory");
  }
  // Before a block's shared memory goes away.
  static __device__ void AwaitReaders() {}
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
template <>
struct Cluster<true> {
  static __device__ unsigned index() { return __clusterIdx().x; }
  static __device__ unsigned size() { return __clusterSizeInBlocks(); }
  static __device__ unsigned rank() { return __clusterRelativeBlockRank(); }
  static __device__ const float* In(unsigned rank, const float* shared) {
    return static_cast<const float*>(__cluster_map_shared_rank(shared, rank));
  }
  static __device__ void Sync() {
    if (size() == 1) return Cluster<false>::Sync();
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
  }
  static __device__ void AwaitReaders() {
    if (size() > 1)
      asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
  }
};
#endif

template <int kWidth, bool kForHopper>
class Totals {
 public:
  __device__ explicit Totals(uint8_t* shared) : totals_(reinterpret_cast<float*>(shared)) {}

  // Adds the bundle, and clears it.
  __device__ void Take(Sums<kWidth / kBatchTile>& bundle, bool is_first) const {
    float* own =
        totals_ + FirstOperandRowOfLane() * kPitch + threadIdx.y * kPanelRows + FirstRowOfLane();
#pragma unroll
    for (unsigned t = 0; t < bundle.size(); ++t) {
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        auto& total = As<float2>(own + (t * kBatchTile + i) * kPitch);
        const float2 before = is_first ? float2() : total;
        total = {before.x + bundle[t][i], before.y + bundle[t][i + 2]};
      }
    }
    bundle = {};
  }

  // A thread takes a run of columns, and a cluster's blocks take rows in turn.
  __device__ void Write(const ProductJob& job, unsigned first_operand_row, bool is_split) const {
    constexpr unsigned kRuns = kGemmRows / kRunLength;
    const unsigned thread = ThreadInBlock();
    const unsigned within = thread % kRuns * kRunLength;
    const int column = static_cast<int>(blockIdx.y * kGemmRows + within);
    const int columns = job.matrix.rows - column;
    const unsigned terms = is_split ? 2 : 1;
    const unsigned rows = min(kWidth, job.operand_rows - first_operand_row) / terms;
    const OutputRows output = job.output;
    const Finish finish(job);
    Run bias = {};
#pragma unroll
    for (int i = 0; i < kRunLength; ++i) {
      if (job.matrix.bias != nullptr && i < columns) bias[i] = __ldg(job.matrix.bias + column + i);
    }

    Blocks::Sync();
#pragma unroll 1
    for (unsigned row = thread / kRuns * Blocks::size() + Blocks::rank(); row < rows;
         row += kGemmPanels * kWarpSize / kRuns * Blocks::size()) {
      const int batch_row = static_cast<int>(first_operand_row / terms + row);
      const float scale = job.staged_scales == nullptr ? 1 : job.staged_scales[batch_row];
      Run run;
      Gather(totals_ + row * terms * kPitch + within, run);
#pragma unroll
      for (int i = 0; i < kRunLength; ++i) run[i] = finish(run[i], scale, bias[i]);
      StoreUpTo(columns, output.type, output.At(batch_row, column), run);
    }
    Blocks::AwaitReaders();
  }

 private:
  using Blocks = Cluster<kForHopper>;
  static constexpr int kPitch = GemmMemory::kTotalsPitch;

  static __device__ void Gather(const float* totals, Run& run) {
    if (Blocks::size() == 1) return LoadRun(FloatType::kF32, totals, run);
    LoadRun(FloatType::kF32, Blocks::In(0, totals), run);
#pragma unroll 4
    for (unsigned rank = 1; rank < Blocks::size(); ++rank) {
      Run bundle;
      LoadRun(FloatType::kF32, Blocks::In(rank, totals), bundle);
#pragma unroll
      for (int i = 0; i < kRunLength; ++i) run[i] += bundle[i];
    }
  }

  static __device__ void StoreUpTo(int count, FloatType type, uint8_t* address, const Run& run) {
    if (count >= kRunLength && reinterpret_cast<uintptr_t>(address) % kVectorBytes == 0)
      return StoreRun(type, address, run);
#pragma unroll
    for (int i = 0; i < kRunLength; ++i) {
      if (i < count) Store(type, address + i * SizeOf(type), run[i]);
    }
  }

  float* totals_;
};

}  // namespace qlinear::cuda
