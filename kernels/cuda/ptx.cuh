// The instructions that CUDA C++ has no good name for.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace qlinear::cuda {

// Programmatic dependent launch, from sm_90 on. The next kernel of the stream may start once every
// block has called LetNextKernelStart, but sees this kernel's writes only after it has waited.
__device__ inline void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ inline void WaitForPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Loads weights. They are read once, so they leave L1 to the input. Not `.nc`: the assembler
// would move such a load behind WaitForPreviousKernel.
__device__ inline void LoadOnce(const void* global, uint4& to) {
  asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
               : "l"(global));
}

__device__ inline void LoadOnce(const void* global, uint2& to) {
  asm volatile("ld.global.L1::no_allocate.L2::256B.v2.u32 {%0, %1}, [%2];"
               : "=r"(to.x), "=r"(to.y)
               : "l"(global));
}

// Where a kernel takes its weights from.
enum class Space : uint8_t { kGlobal, kShared };

// Past every cache, for what the host may be writing.
__device__ inline uint4 LoadAfresh(const uint4* global) {
  uint4 to{};
  asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to.x), "=r"(to.y), "=r"(to.z), "=r"(to.w)
               : "l"(global)
               : "memory");
  return to;
}

// It wraps, so only differences mean anything.
__device__ inline uint32_t Nanoseconds() {
  uint32_t now = 0;
  asm volatile("mov.u32 %0, %%globaltimer_lo;" : "=r"(now));
  return now;
}

// Hides how a global address was worked out. The compiler would otherwise save two registers by
// working it out again in every turn of the loop.
template <typename T>
__device__ void KeepInRegisters(const T*& global) {
  asm("" : "+l"(global));
  __builtin_assume(__isGlobal(global));
}

__device__ inline void KeepInRegisters(unsigned& value) { asm("" : "+r"(value)); }

// (bits & mask) | rest. Given two constants, the compiler would spend two instructions.
__device__ inline uint32_t MaskAndOr(uint32_t bits, uint32_t mask, uint32_t rest) {
  uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "r"(mask), "r"(rest));
  return result;
}

// The bits of `set` where the mask is set, and those of `clear` elsewhere.
__device__ inline uint32_t Blend(uint32_t mask, uint32_t set, uint32_t clear) {
  uint32_t result = 0;
  asm("lop3.b32 %0, %1, %2, %3, 0xe4;" : "=r"(result) : "r"(set), "r"(clear), "r"(mask));
  return result;
}

// Byte i is the one among the eight of `low` and `high` that nibble i of `picks` names. Unlike
// __byte_perm, it spends no instruction on clearing each nibble's top bit.
__device__ inline uint32_t PickBytes(uint32_t low, uint32_t high, uint32_t picks) {
  uint32_t result = 0;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(picks));
  return result;
}

// One instruction, and within one unit in the last place. Neither side may be subnormal.
__device__ inline float Reciprocal(float value) {
  float result = 0;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

// sums[16 × 8] += a[16 × 16] · b[16 × 8], across the warp, in F32. `Pair` is the operands' type.
template <typename Pair>
__device__ void Mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define QLINEAR_MMA(type)                                                    \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])           \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<Pair, half2>) {
    QLINEAR_MMA("f16");
  } else {
    QLINEAR_MMA("bf16");
  }
#undef QLINEAR_MMA
}

// The same for a[16 × 8] · b[8 × 8] in TF32, which heeds ten bits of each float's mantissa.
__device__ inline void Tf32Mma(float (&sums)[4], const float (&a)[4], uint32_t b0, uint32_t b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(b0), "r"(b1));
}

// The same for a[16 × 8] · b[8 × 8] in 16 bits.
template <typename Pair>
__device__ void HalfMma(float (&sums)[4], uint32_t a0, uint32_t a1, uint32_t b) {
#define QLINEAR_MMA(type)                                          \
  asm("mma.sync.aligned.m16n8k8.row.col.f32." type "." type        \
      ".f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"   \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(a0), "r"(a1), "r"(b))
  if constexpr (std::is_same_v<Pair, half2>) {
    QLINEAR_MMA("f16");
  } else {
    QLINEAR_MMA("bf16");
  }
#undef QLINEAR_MMA
}

}  // namespace qlinear::cuda
