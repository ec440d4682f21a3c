// What the GEMV kernel is timed beside.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace qlinear::bench {

// Reads the bytes and does nothing with them: the memory's limit for one launch.
void LaunchReadOnly(const uint8_t* data, int64_t bytes, int multiprocessors, bool overlap,
                    cudaStream_t stream);

// y[m, n] = x[m, k] · w[n, k]ᵀ in F16, summed in F32.
void LaunchCublas(const void* w, const void* x, void* y, int n, int k, int m, cudaStream_t stream);

}  // namespace qlinear::bench
