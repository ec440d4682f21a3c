// Loads and stores of values whose type is known only at run time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>

#include "kernels/cuda/kernels.h"
#include "kernels/format/float_type.h"

namespace qlinear::cuda {

template <typename To, typename From>
__device__ To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(to));
  return to;
}

template <typename T>
__device__ const T& As(const void* address) {
  return *static_cast<const T*>(address);
}

template <typename T>
__device__ T& As(void* address) {
  return *static_cast<T*>(address);
}

__device__ inline float FromE8M0(uint32_t code) {
  return __uint_as_float(max(code << 23, 1U << 22));  // Code 0 is 2^-127, a subnormal.
}

// Values 2 · index and 2 · index + 1.
__device__ inline float2 LoadPair(FloatType type, const uint8_t* values, int index) {
  if (type == FloatType::kF16) return __half22float2(As<half2>(values + 4 * index));
  if (type == FloatType::kBF16) return __bfloat1622float2(As<nv_bfloat162>(values + 4 * index));
  if (type == FloatType::kF32) return As<float2>(values + 8 * index);
  const uint32_t codes = As<uint16_t>(values + 2 * index);
  if (type == FloatType::kE8M0) return {FromE8M0(codes & 0xff), FromE8M0(codes >> 8)};
  return __half22float2(__nv_cvt_fp8x2_to_halfraw2(codes, __NV_E4M3));
}

__device__ inline float Load(FloatType type, const uint8_t* values, int index) {
  if (type == FloatType::kF16) return As<half>(values + 2 * index);
  if (type == FloatType::kBF16) return As<nv_bfloat16>(values + 2 * index);
  if (type == FloatType::kF32) return As<float>(values + 4 * index);
  if (type == FloatType::kE8M0) return FromE8M0(values[index]);
  return static_cast<float>(As<__nv_fp8_e4m3>(values + index));
}

// Stores take F16, BF16 or F32.
__device__ inline void Store(FloatType type, uint8_t* address, float value) {
  const uint16_t narrow = type == FloatType::kF16 ? BitCast<uint16_t>(__float2half_rn(value))
                                                  : BitCast<uint16_t>(__float2bfloat16_rn(value));
  if (type == FloatType::kF32) {
    As<float>(address) = value;
  } else {
    As<uint16_t>(address) = narrow;
  }
}

// To F16 or BF16.
__device__ inline uint32_t NarrowPair(FloatType type, float first, float second) {
  return type == FloatType::kF16 ? BitCast<uint32_t>(__floats2half2_rn(first, second))
                                 : BitCast<uint32_t>(__floats2bfloat162_rn(first, second));
}

using Run = float[kRunLength];

__device__ inline void LoadRun(FloatType type, const void* address, Run& run) {
  uint4 raw[2];
  if (SizeOf(type) == 1) {
    As<uint2>(raw) = As<uint2>(address);
  } else {
    raw[0] = As<uint4>(address);
    if (type == FloatType::kF32) raw[1] = static_cast<const uint4*>(address)[1];
  }
#pragma unroll
  for (int i = 0; i < kRunLength / 2; ++i) {
    const float2 pair = LoadPair(type, reinterpret_cast<const uint8_t*>(raw), i);
    run[2 * i] = pair.x;
    run[2 * i + 1] = pair.y;
  }
}

__device__ inline void StoreRun(FloatType type, uint8_t* address, const Run& run) {
  if (type == FloatType::kF32) {
    As<float4>(address) = {run[0], run[1], run[2], run[3]};
    As<float4>(address + 16) = {run[4], run[5], run[6], run[7]};
    return;
  }
  const auto pair = [&](int i) { return NarrowPair(type, run[i], run[i + 1]); };
  As<uint4>(address) = {pair(0), pair(2), pair(4), pair(6)};
}

}  // namespace qlinear::cuda
