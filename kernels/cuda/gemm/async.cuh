// Copies into shared memory that run by themselves, and the barriers that tell of their end.
#pragma once

#include <cstdint>

namespace qlinear::cuda {

__device__ inline uint32_t SharedAddress(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

// Only whole vectors can go past L1.
template <int kBytes>
__device__ void CopyAsync(uint8_t* shared, const uint8_t* global) {
  const uint32_t to = SharedAddress(shared);
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16;" ::"r"(to), "l"(global)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global.L2::256B [%0], [%1], %2;" ::"r"(to), "l"(global),
                 "n"(kBytes)
                 : "memory");
  }
}

__device__ inline void AwaitOwnCopies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Bulk copies see this thread's writes to shared memory only after this.
__device__ inline void FenceBulkCopies() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// Eight bytes of shared memory. A phase ends with its last arrival, once all expected bytes are in.
class Barrier {
 public:
  __device__ explicit Barrier(uint32_t shared_address) : address_(shared_address) {}

  __device__ void Init(unsigned arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address_), "r"(arrivals) : "memory");
  }

  __device__ void Arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address_) : "memory");
  }

  // Once this thread's calls of CopyAsync have ended.
  __device__ void ArriveAfterCopies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address_) : "memory");
  }

  // For the end of the last phase that has this parity. A new barrier has just ended an odd one.
  __device__ void Wait(unsigned parity) {
#if __CUDA_ARCH__ >= 900
#define QLINEAR_WAIT "try_wait"
#else
#define QLINEAR_WAIT "test_wait"
#endif
    asm volatile("{\n.reg .pred ended;\nagain: mbarrier." QLINEAR_WAIT
                 ".parity.shared.b64 ended, [%0], %1;\n@!ended bra again;\n}" ::"r"(address_),
                 "r"(parity)
                 : "memory");
#undef QLINEAR_WAIT
  }

  // From sm_90 on. Copies a multiple of 16 bytes, which the phase then waits for.
  __device__ void CopyInBulk(uint8_t* shared, const uint8_t* global, unsigned bytes) {
    asm volatile(
        "mbarrier.expect_tx.shared.b64 [%3], %2;\n"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(SharedAddress(shared)),
        "l"(global), "r"(bytes), "r"(address_)
        : "memory");
  }

 private:
  uint32_t address_;
};

}  // namespace qlinear::cuda
