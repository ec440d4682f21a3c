#pragma once

#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/kernels.h"

namespace qlinear::cuda {

// This block's job, by value. Loading through `__ldg` keeps the two sources apart: merged into one
// generic pointer, they cost a small kernel a tenth of its time.
template <typename Job>
__device__ Job LoadJob(const JobList<Job>& jobs) {
  if (jobs.in_memory == nullptr) return jobs.in_place[blockIdx.z];
  uint64_t words[sizeof(Job) / sizeof(uint64_t)];
  const auto* from = reinterpret_cast<const uint64_t*>(jobs.in_memory + blockIdx.z);
#pragma unroll
  for (uint64_t& word : words) word = __ldg(from++);
  return BitCast<Job>(words);
}

}  // namespace qlinear::cuda
