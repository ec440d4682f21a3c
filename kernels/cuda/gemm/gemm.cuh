// y = x · Wᵀ for batches that the tensor cores bound, with the bits that the GEMV gives.
//
// A block takes eight panels and 32 to 128 operand rows. One warpgroup copies tiles into a ring in
// shared memory, and each other warp decodes one panel's. Of those two warpgroups, one scales its
// sums while the other has the tensor cores. Where blocks are too few to fill the device, a
// cluster has one for each bundle.
//
// A block ends after its one piece of the result, so that decode calls soon find room.
#pragma once

#include "kernels/cuda/gemm/ring.cuh"
#include "kernels/cuda/gemm/totals.cuh"
#include "kernels/cuda/gemm/wgmma.cuh"
#include "kernels/cuda/jobs.cuh"
#include "kernels/cuda/panel_tile.cuh"

namespace qlinear::cuda {

template <typename Tile, int kWidth, bool kForHopper>
class GemmBlock {
 public:
  static constexpr GemmVariant kVariant{kWidth, kForHopper};
  static constexpr int kThreads = kGemmWarps * kWarpSize;
  static constexpr int kResident = kVariant.blocks_per_multiprocessor();

  static __device__ void Run(const ProductArguments& arguments) {
    extern __shared__ __align__(128) uint8_t gemm_memory[];
    __shared__ __align__(8) uint8_t job_bytes[sizeof(ProductJob)];  // No registers are spare.

    const GemmBlock block(arguments, As<ProductJob>(job_bytes), gemm_memory);
    Ring ring(gemm_memory, block.memory_);
    if (const ProductJob job = BeginJob(arguments.jobs); IsEmpty(job)) {
      return EndWithoutWork(arguments.jobs);
    } else if (ThreadInBlock() == 0) {
      As<ProductJob>(job_bytes) = job;
      Ring(ring).Init();
    }
    __syncthreads();

    if (threadIdx.y >= kGemmPanels) {
      if constexpr (kForHopper) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kFew));
      block.Copy(ring);
    } else {
      if constexpr (kForHopper) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kMany));
      block.Multiply(ring);
    }
  }

 private:
  static constexpr size_t kBatchTiles = kWidth / kBatchTile;
  // The registers of a thread that copies, and of one that multiplies.
  static constexpr int kFew = kWidth == 128 ? 24 : 32;
  static constexpr int kMany = (65536 / kResident / kThreads / 8 * 8 * 3 - kFew) / 2 / 8 * 8;

  struct InputInRing {
    static constexpr int kBatchTileBytes =
        StagedLayout{.has_sums = Tile::kNeedsSums}.batch_tile_bytes();

    __device__ uint32_t operator()(size_t batch_tile, int word) const {
      return As<uint32_t>(tile + batch_tile * kBatchTileBytes + word * StagedLayout::kWordBytes +
                          4 * threadIdx.x);
    }

    const uint8_t* tile;
  };
  using Record = Tile::Record;
  using Pair = Tile::Pair;
  // Where chains are shorter or narrower, waiting for a turn costs more than it saves.
  static constexpr bool kTakesTurns = kWidth == 128 && Tile::kSpans == 1;

  // What a tile is the last of.
  enum class End : unsigned {  // NOLINT(performance-enum-size): a byte would need masking.
    kNothing,
    kSlice,
    kFirstBundle,
    kLaterBundle
  };

  __device__ GemmBlock(const ProductArguments& arguments, const ProductJob& job, uint8_t* memory)
      : format_(Tile::WithConstants(arguments.format)),
        memory_(format_, InputInRing::kBatchTileBytes, kVariant),
        job_(job),
        totals_(memory),
        is_split_(arguments.terms == 2) {}

  static __device__ unsigned first_operand_row() { return Cluster<kForHopper>::index() * kWidth; }

  // The grid fits the largest job of the launch.
  static __device__ bool IsEmpty(const ProductJob& job) {
    return blockIdx.y * kGemmRows >= job.matrix.rows || first_operand_row() >= job.operand_rows;
  }

  // This block's tiles, in the order of addition.
  __device__ void Walk(auto at_tile, auto after_slice) const {
    const unsigned slices = job_.slices;
    const unsigned first = Cluster<kForHopper>::rank() * kBundleSlices;
    const unsigned end = Cluster<kForHopper>::size() == 1 ? slices : first + kBundleSlices;
#pragma unroll 1
    for (unsigned slice = first; slice < end; ++slice) {
      unsigned tile = slice;
#pragma unroll 1
      do {
        at_tile(tile);
        tile += slices;
      } while (tile < format_.tiles);
      const End bundle = slice < first + kBundleSlices ? End::kFirstBundle : End::kLaterBundle;
      after_slice((slice + 1) % kBundleSlices == 0 || slice + 1 == end ? bundle : End::kSlice);
    }
  }

  // Past the matrix's edge it repeats the last panel. Past the batch's edge the ring keeps what it
  // had, which spoils only sums that nobody reads.
  __device__ void Copy(Ring& ring) const {
    constexpr unsigned kThreadsOfPanel = kGemmCopiers / kGemmPanels;
    const unsigned own_panel = ThreadInBlock() % kGemmCopiers / kThreadsOfPanel;
    const uint64_t panel =
        min(blockIdx.y * kGemmPanels + own_panel, (job_.matrix.rows - 1U) / kPanelRows);
    const unsigned record_bytes = format_.record_bytes();
    const uint8_t* codes = job_.matrix.codes + panel * format_.tiles * Tile::kBytes;
    const uint8_t* records = job_.matrix.records + panel * format_.records * record_bytes;
    KeepInRegisters(codes);
    const unsigned rows = RoundUp(job_.operand_rows, kBatchTile);
    constexpr unsigned kRowBytes = InputInRing::kBatchTileBytes / kBatchTile;
    const uint8_t* input = job_.staged + first_operand_row() * kRowBytes;
    const unsigned input_bytes = min(kWidth, rows - first_operand_row()) * kRowBytes;

    const auto copy_tile = [&](unsigned tile) {
      ring.AwaitEmpty();
      const unsigned record = format_.records == 1 ? 0 : tile / Record::kTiles;
      ring.Fill<kThreadsOfPanel, 16, Tile::kBytes>(memory_.codes_at + own_panel * Tile::kBytes,
                                                   codes + tile * Tile::kBytes);
      ring.Fill<kThreadsOfPanel, 8, GemmMemory::kMostRecordBytes>(
          memory_.records_at + own_panel * memory_.record_pitch, records + record * record_bytes,
          record_bytes);
      WaitForPreviousKernel();
      const uint8_t* from = input + uint64_t{tile * rows} * kRowBytes;
      if constexpr (kForHopper) {
        ring.FillInBulk(0, from, input_bytes);
      } else {
        ring.Fill<kGemmCopiers, 16, kWidth * kRowBytes>(0, from, input_bytes);
      }
      ring.HandOver();
    };
    Walk(copy_tile, [](End /*end*/) {});
    AwaitOwnCopies();
  }

  __device__ void Multiply(Ring& ring) const {
    const Tables* tables = job_.matrix.tables;
    const typename Tile::Values codebook(tables);
    unsigned codes_at =
        memory_.codes_at + threadIdx.y * Tile::kBytes + threadIdx.x * Tile::Codes::kLaneStride;
    unsigned record_at = memory_.records_at + threadIdx.y * memory_.record_pitch;
    KeepInRegisters(codes_at);
    KeepInRegisters(record_at);
    Sums<kBatchTiles> part = {};
    Sums<kBatchTiles> slice = {};
    Sums<kBatchTiles> bundle = {};

    End ended = End::kNothing;
    const auto move_sums_up = [&] {
      if (ended == End::kNothing) return;
      is_split_ ? MoveUp(slice, bundle, true) : MoveUp(slice, bundle, false);
      if (ended != End::kSlice) totals_.Take(bundle, ended == End::kFirstBundle);
      ended = End::kNothing;
    };
    const auto add_tile = [&](unsigned index) {
      const uint8_t* stage = ring.AwaitFull();
      const unsigned within_record = index % Record::kTiles;
      Tile tile;
      tile.codes.template Load<Space::kShared>(stage + codes_at);
      tile.record.Load(format_, Record::Find(format_, stage + record_at, within_record, tables),
                       within_record);
      if constexpr (kForHopper) {
        WarpgroupSteps<Pair, kBatchTiles, kTakesTurns, InputInRing, decltype(move_sums_up)> steps(
            {stage}, part, move_sums_up);
        tile.AddTo(slice, steps, format_, codebook);
      } else {
        const WarpSteps<Pair, kBatchTiles, InputInRing> steps{{stage}};
        tile.AddTo(slice, steps, format_, codebook);
      }
      ring.HandBack();
    };

    if constexpr (kTakesTurns) Turns::Begin();
    Walk(add_tile, [&](End end) {
      ended = end;
      if constexpr (!kTakesTurns) move_sums_up();
    });
    if constexpr (kTakesTurns) move_sums_up();
    totals_.Write(job_, first_operand_row(), is_split_);
  }

  static __device__ void MoveUp(Sums<kBatchTiles>& slice, Sums<kBatchTiles>& bundle,
                                bool is_split) {
#pragma unroll
    for (size_t t = 0; t < kBatchTiles; ++t) {
      Tile::EndSlice(slice[t], is_split);
#pragma unroll
      for (int i = 0; i < 4; ++i) bundle[t][i] += slice[t][i];
    }
    slice = {};
  }

  const TileFormat format_;
  const GemmMemory memory_;
  const ProductJob& job_;
  const Totals<kWidth, kForHopper> totals_;
  const bool is_split_;
};

// Block: (kWarpSize, kGemmWarps). Shared memory: GemmMemory.
template <typename Block>
__global__ void __launch_bounds__(Block::kThreads, Block::kResident)
    TensorCoreGemm(const __grid_constant__ ProductArguments arguments) {
#ifndef __CUDA_ARCH_FEAT_SM90_ALL
  if constexpr (Block::kVariant.for_hopper) {
    __trap();
  } else  // NOLINT(readability-braces-around-statements)
#endif
    Block::Run(arguments);
}

}  // namespace qlinear::cuda
