#include "kernels/cuda/runtime.h"

#include <algorithm>

#include "base/error.h"

namespace qlinear::cuda {

void Check(cudaError_t result, std::string_view action) {
  if (result == cudaSuccess) [[likely]] {
    return;
  }
  Fail(result == cudaErrorMemoryAllocation ? Code::kResourceExhausted : Code::kUnavailable,
       "CUDA failed to {}: {}", action, cudaGetErrorString(result));
}

Stream NewStream(int rank) {
  int lowest = 0;
  int highest = 0;
  Check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "list stream priorities");
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                     std::min(highest + rank, lowest)),
        "create a stream");
  return Stream(stream);
}

PinnedMemory AllocatePinned(int64_t bytes) {
  void* memory = nullptr;
  Check(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped), "pin host memory");
  return PinnedMemory(static_cast<uint8_t*>(memory));
}

void DeviceReleaser::operator()(uint8_t* memory) const {
  cudaSetDevice(device);
  pooled ? cudaFreeAsync(memory, cudaStreamPerThread) : cudaFree(memory);
  cudaStreamSynchronize(cudaStreamPerThread);  // Lets the pool hand the memory back.
}

DeviceMemory AllocateOnDevice(int64_t bytes, const void* contents) {
  DeviceReleaser releaser;
  Check(cudaGetDevice(&releaser.device), "find the current device");
  Check(cudaDeviceGetAttribute(&releaser.pooled, cudaDevAttrMemoryPoolsSupported, releaser.device),
        "ask for memory pools");
  void* address = nullptr;
  Check(releaser.pooled ? cudaMallocAsync(&address, bytes, cudaStreamPerThread)
                        : cudaMalloc(&address, bytes),
        fmt::format("allocate {} bytes", bytes));
  DeviceMemory memory(static_cast<uint8_t*>(address), releaser);
  Check(cudaStreamSynchronize(cudaStreamPerThread), "allocate");
  if (contents != nullptr) CopyToDevice(memory.get(), contents, bytes);
  return memory;
}

void CopyToDevice(uint8_t* to, const void* from, int64_t bytes) {
  Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, cudaStreamPerThread), "upload");
  Check(cudaStreamSynchronize(cudaStreamPerThread), "upload");
}

void LoadKernel(Kernel kernel, int most_shared_bytes) {
  if (kernel == nullptr) return;
  Check(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_shared_bytes),
      "load a kernel");
}

void Launch(Kernel kernel, const LaunchShape& shape, const void* argument, cudaStream_t stream,
            bool overlap) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  unsigned count = 0;
  if (overlap) {
    attributes[count++] = {.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                           .val = {.programmaticStreamSerializationAllowed = 1}};
  }
  if (shape.cluster > 1) {
    attributes[count++] = {.id = cudaLaunchAttributeClusterDimension,
                           .val = {.clusterDim = {shape.cluster, 1, 1}}};
  }
  const cudaLaunchConfig_t config{.gridDim = shape.grid,
                                  .blockDim = shape.block,
                                  .dynamicSmemBytes = static_cast<size_t>(shape.shared_bytes),
                                  .stream = stream,
                                  .attrs = attributes.data(),
                                  .numAttrs = count};
  void* arguments = const_cast<void*>(argument);
  Check(cudaLaunchKernelExC(&config, kernel, &arguments), "launch a kernel");
}

}  // namespace qlinear::cuda
