#pragma once

#include "kernels/cuda/kernels.h"
#include "kernels/cuda/ptx.cuh"

namespace qlinear::cuda {

// Of a block whose rows are warps.
__device__ inline unsigned ThreadInBlock() { return threadIdx.y * kWarpSize + threadIdx.x; }

// Only after the parcel's kernel has ended.
template <typename Job, int kCount>
__device__ bool WereDropped(const Jobs<Job, kCount>& jobs) {
  return jobs.dropped != nullptr && *jobs.dropped != 0;
}

// This block's job, which is empty if it was listed and dropped. A kernel that lets the next one
// start only here, and not before, spares it the wait for the parcel.
template <bool kMayBeListed = true, typename Job, int kCount>
__device__ std::conditional_t<kMayBeListed, Job, const Job&> BeginJob(
    const Jobs<Job, kCount>& jobs) {
  if constexpr (kMayBeListed) {
    if (jobs.listed != nullptr) {
      if (jobs.list_may_be_underway) WaitForPreviousKernel();
      LetNextKernelStart();
      Job job = jobs.listed[blockIdx.z];
      if (WereDropped(jobs)) job.MakeEmpty();
      return job;
    }
  }
  LetNextKernelStart();
  return jobs.carried[blockIdx.z];
}

// All of a list's jobs may be empty, and yet the kernel must not end before the one ahead of it.
template <typename Job, int kCount>
__device__ void EndWithoutWork(const Jobs<Job, kCount>& jobs) {
  if (jobs.listed != nullptr) WaitForPreviousKernel();
}

}  // namespace qlinear::cuda
