// What comes from the host ahead of the other kernels.
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/ptx.cuh"

namespace qlinear::cuda {
namespace {

__device__ bool IsWritten(uint4 words) {
  return max(max(words.x, words.y), max(words.z, words.w)) != DeliverArguments::kUnwritten;
}

// Polling the parcel itself takes one trip over PCIe, where a flag and then the data would take
// two.
__global__ void __launch_bounds__(kDeliverThreads)
    Deliver(const __grid_constant__ DeliverArguments parcel) {
  LetNextKernelStart();
  const unsigned vector = blockIdx.x * kDeliverThreads + threadIdx.x;
  if (vector >= parcel.vectors) return;
  const auto drop = [&] { *parcel.dropped = *parcel.dropped_on_host = 1; };
  const uint32_t began = Nanoseconds();
  while (true) {
    const uint4 words = LoadAfresh(reinterpret_cast<const uint4*>(parcel.from) + vector);
    const bool is_dropped = *static_cast<volatile uint32_t*>(parcel.dropped) != 0;
    if (vector == 0 && words.x == DeliverArguments::kCalledOff) return drop();
    if (IsWritten(words)) return void(reinterpret_cast<uint4*>(parcel.to)[vector] = words);
    if (is_dropped) return;
    if (Nanoseconds() - began > DeliverArguments::kPatienceNanoseconds) return drop();
  }
}

__global__ void __launch_bounds__(kDeliverThreads)
    Upload(const __grid_constant__ UploadArguments copy) {
  const unsigned word = blockIdx.x * kDeliverThreads + threadIdx.x;
  if (word < copy.words) copy.to[word] = copy.from[word];
}

}  // namespace

Kernel UploadKernel() { return AddressOf(Upload); }
Kernel DeliverKernel() { return AddressOf(Deliver); }

}  // namespace qlinear::cuda
