// Owners and checked calls for the CUDA runtime.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <memory>
#include <string_view>

#include "kernels/cuda/kernels.h"

namespace qlinear::cuda {

// Throws RESOURCE_EXHAUSTED where memory ran out, and UNAVAILABLE for any other failure.
void Check(cudaError_t result, std::string_view action);

template <auto kRelease>
struct Releaser {
  void operator()(auto* handle) const { kRelease(handle); }
};

using Stream = std::unique_ptr<CUstream_st, Releaser<cudaStreamDestroy>>;
// Rank 0 has the highest priority.
Stream NewStream(int rank);

// Host memory that kernels reach under the same address.
using PinnedMemory = std::unique_ptr<uint8_t, Releaser<cudaFreeHost>>;
PinnedMemory AllocatePinned(int64_t bytes);

// From the device's pool. Unlike cudaMalloc it does not round up to 2 MiB, and unlike cudaFree its
// release does not wait for the whole device. No kernel may still be using it by then. Some virtual
// GPUs have no pools, and get those two.
struct DeviceReleaser {
  int device = 0;
  int pooled = 0;
  void operator()(uint8_t* memory) const;
};
using DeviceMemory = std::unique_ptr<uint8_t, DeviceReleaser>;
// On the current device. Filled from `contents`, unless that is null.
DeviceMemory AllocateOnDevice(int64_t bytes, const void* contents = nullptr);
// Waits for the copy, but for no kernel.
void CopyToDevice(uint8_t* to, const void* from, int64_t bytes);

struct LaunchShape {
  dim3 grid;
  dim3 block;
  int shared_bytes = 0;
  unsigned cluster = 1;  // Blocks along x.
};

// Onto the current device, unless it is null.
void LoadKernel(Kernel kernel, int most_shared_bytes = 0);

// With `overlap`, the kernel may start before the one ahead of it has ended (sm_90 and newer).
void Launch(Kernel kernel, const LaunchShape& shape, const void* argument, cudaStream_t stream,
            bool overlap);

}  // namespace qlinear::cuda
