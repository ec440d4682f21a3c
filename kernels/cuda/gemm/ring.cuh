// The stages in shared memory that some warps fill and the others read, each at its own pace.
#pragma once

#include "kernels/cuda/gemm/async.cuh"
#include "kernels/cuda/jobs.cuh"

namespace qlinear::cuda {

// Each warp has its own, and all its lanes take every turn together. Every instruction here takes
// time from the tensor cores, so one address is all that moves.
class Ring {
 public:
  __device__ Ring(uint8_t* shared, const GemmMemory& memory)
      : first_(SharedAddress(shared) + memory.ring_at),
        stride_(memory.stage_bytes),
        barriers_at_(memory.barriers_at) {
    KeepInRegisters(first_);
    stage_ = first_;
    end_ = first_ + memory.stages * stride_;
  }

  // By one thread, before all else.
  __device__ void Init() {
    do {
      full().Init(kGemmCopiers);
      empty().Init(kGemmPanels * kWarpSize);
      Advance();
    } while (stage_ != first_);
    FenceBulkCopies();
  }

  __device__ void AwaitEmpty() { empty().Wait(lap_ ^ 1); }

  // Each kThreads threads make one copy, in pieces of kPiece bytes.
  template <unsigned kThreads, unsigned kPiece, unsigned kMostBytes>
  __device__ void Fill(unsigned at, const uint8_t* from, unsigned bytes = kMostBytes) {
    const unsigned own = ThreadInBlock() % kThreads * kPiece;
#pragma unroll
    for (unsigned i = 0; i < kMostBytes; i += kThreads * kPiece) {
      if (i + own < bytes) CopyAsync<kPiece>(stage() + at + own + i, from + own + i);
    }
  }

  // Each of these takes its warp a hundred cycles, which is too long for a piece of weights.
  __device__ void FillInBulk(unsigned at, const uint8_t* from, unsigned bytes) {
    if (ThreadInBlock() % kGemmCopiers == 0) full().CopyInBulk(stage() + at, from, bytes);
  }

  __device__ void HandOver() {
    full().ArriveAfterCopies();
    Advance();
  }

  __device__ const uint8_t* AwaitFull() {
    full().Wait(lap_);
    return stage();
  }

  __device__ void HandBack() {
    empty().Arrive();
    Advance();
  }

 private:
  __device__ uint8_t* stage() const {
    return static_cast<uint8_t*>(__cvta_shared_to_generic(stage_));
  }
  __device__ Barrier full() const { return Barrier(stage_ + barriers_at_); }
  __device__ Barrier empty() const {
    return Barrier(stage_ + barriers_at_ + GemmMemory::kBarrierBytes / 2);
  }

  __device__ void Advance() {
    stage_ += stride_;
    if (stage_ != end_) return;
    stage_ = first_;
    lap_ ^= 1;
  }

  uint32_t first_;
  uint32_t stride_;
  uint32_t barriers_at_;
  uint32_t stage_;
  uint32_t end_;
  unsigned lap_ = 0;  // Only its parity.
};

}  // namespace qlinear::cuda
