// What comes from the host ahead of the other kernels.
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/ptx.cuh"

namespace qlinear::cuda {
namespace {

__device__ bool IsWritten(uint4 words) {
  return max(max(words.x, words.y), max(words.z, words.w)) != DeliverArguments::kUnwritten;
}

// True once there is nothing more to wait for. Polling the parcel itself takes one trip over PCIe,
// where a flag and then the data would take two.
__device__ bool Poll(const DeliverArguments& parcel, unsigned vector, uint32_t began) {
  const uint4 words = LoadAfresh(reinterpret_cast<const uint4*>(parcel.from) + vector);
  const bool was_dropped = *static_cast<volatile uint32_t*>(parcel.dropped) != 0;
  const bool is_called_off = vector == 0 && words.x == DeliverArguments::kCalledOff;
  if (!is_called_off && IsWritten(words)) {
    reinterpret_cast<uint4*>(parcel.to)[vector] = words;
    return true;
  }
  const bool drops =
      is_called_off || Nanoseconds() - began > DeliverArguments::kPatienceNanoseconds;
  if (drops) *parcel.dropped = *parcel.dropped_on_host = 1;
  return drops || was_dropped;
}

// A warp leaves as one. A lane that left alone might not get to drop the parcel until the others,
// which wait for that, had lost patience.
__global__ void __launch_bounds__(kDeliverThreads)
    Deliver(const __grid_constant__ DeliverArguments parcel) {
  LetNextKernelStart();
  const unsigned vector = blockIdx.x * kDeliverThreads + threadIdx.x;
  const uint32_t began = Nanoseconds();
  bool is_done = vector >= parcel.vectors;
  do {
    is_done = is_done || Poll(parcel, vector, began);
  } while (__all_sync(~0U, static_cast<int>(is_done)) == 0);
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
