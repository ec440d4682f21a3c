// Hopper's tensor-core steps, which four warps take together and which run by themselves. They give
// the bits that WarpSteps does.
#pragma once

#include <utility>

#include "kernels/cuda/gemm/async.cuh"
#include "kernels/cuda/steps.cuh"

namespace qlinear::cuda {

// An instruction names each of its registers, so only the preprocessor can write it once.
// clang-format off
#define QLINEAR_NAMES_32 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define QLINEAR_NAMES_64 QLINEAR_NAMES_32 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define QLINEAR_NAMES_128 QLINEAR_NAMES_64 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define QLINEAR_SUMS_8(t) "+f"(sums[t][0]), "+f"(sums[t][1]), "+f"(sums[t][2]), "+f"(sums[t][3])
#define QLINEAR_SUMS_16(t) QLINEAR_SUMS_8(t), QLINEAR_SUMS_8((t) + 1)
#define QLINEAR_SUMS_32(t) QLINEAR_SUMS_16(t), QLINEAR_SUMS_16((t) + 2)
#define QLINEAR_SUMS_64(t) QLINEAR_SUMS_32(t), QLINEAR_SUMS_32((t) + 4)
#define QLINEAR_SUMS_128(t) QLINEAR_SUMS_64(t), QLINEAR_SUMS_64((t) + 8)

#define QLINEAR_WGMMA(width, operands, adds, type, options)                                  \
  asm volatile("{\n.reg .pred adds;\nsetp.ne.b32 adds, " adds ", 0;\n"                       \
               "wgmma.mma_async.sync.aligned.m64n" #width type                               \
               " {" QLINEAR_NAMES_##width "}, " operands ", adds, 1, 1" options ";\n}"       \
               : QLINEAR_SUMS_##width(0)                                                     \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(is_first ? 0 : 1))
#define QLINEAR_WGMMA_OF_TYPE(...)                                              \
  if constexpr (std::is_same_v<Operands, half2>) {                              \
    QLINEAR_WGMMA(__VA_ARGS__, "k16.f32.f16.f16", ", 0");                       \
  } else if constexpr (std::is_same_v<Operands, nv_bfloat162>) {                \
    QLINEAR_WGMMA(__VA_ARGS__, "k16.f32.bf16.bf16", ", 0");                     \
  } else {                                                                      \
    QLINEAR_WGMMA(__VA_ARGS__, "k8.f32.tf32.tf32", "");                         \
  }
// clang-format on

// Starts sums += a · b, or sums = a · b. `b` describes shared memory. Operands of float are TF32.
template <typename Operands, size_t kBatchTiles>
__device__ void Wgmma(Sums<kBatchTiles>& sums, const uint32_t (&a)[4], uint64_t b, bool is_first) {
  if constexpr (kBatchTiles == 4) {
    QLINEAR_WGMMA_OF_TYPE(32, "{%16, %17, %18, %19}, %20", "%21")
  } else if constexpr (kBatchTiles == 8) {
    QLINEAR_WGMMA_OF_TYPE(64, "{%32, %33, %34, %35}, %36", "%37")
  } else {
    static_assert(kBatchTiles == 16);
    QLINEAR_WGMMA_OF_TYPE(128, "{%64, %65, %66, %67}, %68", "%69")
  }
}

// Left to themselves, a block's two warpgroups want the tensor cores at the same time. Nobody
// takes the turn that is passed on last.
struct Turns {
  static __device__ void Begin() {
    if (own() == 1) PassOn();
  }
  static __device__ void Await() { asm volatile("bar.sync %0, 256;" ::"r"(kBarrier + own())); }
  static __device__ void PassOn() {
    asm volatile("bar.arrive %0, 256;" ::"r"(kBarrier + 1 - own()));
  }

 private:
  static constexpr unsigned kBarrier = 2;
  static __device__ unsigned own() { return threadIdx.y / 4; }
};

// As WarpSteps, for one tile. A result lasts until the next is asked for. Warpgroups that take
// turns call `meanwhile` once, while their first chain runs.
template <typename Pair, size_t kBatchTiles, bool kTakesTurns, typename Input, typename Meanwhile>
class WarpgroupSteps {
 public:
  __device__ WarpgroupSteps(Input input, Sums<kBatchTiles>& part, Meanwhile meanwhile)
      : input_(input), part_(part), meanwhile_(meanwhile) {}

  template <int kSteps>
  __device__ const Sums<kBatchTiles>& Chain(auto weights, int first_step) {
    constexpr int kTerms = std::tuple_size_v<typename decltype(weights(0))::value_type>;
    uint32_t a[kSteps][kTerms][4];
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const auto pairs = weights(first_step + step);
#pragma unroll
      for (int i = 0; i < 4 * kTerms; ++i) a[step][i / 4][i % 4] = pairs[i % 4][i / 4];
    }
    return Run<Pair>(a, 2 * first_step);
  }

  // There is no such instruction, but zeros change no sum.
  __device__ const Sums<kBatchTiles>& HalfStep(uint32_t first_row, uint32_t second_row, int word) {
    uint32_t a[1][1][4] = {};
    a[0][0][word % 2 * 2] = first_row;
    a[0][0][word % 2 * 2 + 1] = second_row;
    return Run<Pair>(a, word / 2 * 2);
  }

  __device__ const Sums<kBatchTiles>& OverSums(const float (&multipliers)[4]) {
    uint32_t a[2][1][4];
    for (auto& step : a) memcpy(step, multipliers, sizeof(multipliers));
    return Run<float>(a, StagedLayout::kValueWords);
  }

 private:
  // The empty statements keep the compiler from writing operands later, and reading sums sooner.
  template <typename Operands, int kSteps, int kTerms>
  __device__ const Sums<kBatchTiles>& Run(uint32_t (&a)[kSteps][kTerms][4], int first_word) {
#pragma unroll
    for (int i = 0; i < kSteps * kTerms; ++i) {
      uint32_t (&words)[4] = a[i / kTerms][i % kTerms];
      asm volatile("" : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3]));
    }
    if constexpr (kTakesTurns) Turns::Await();
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int i = 0; i < kSteps * kTerms; ++i) {
      const int step = i / kTerms;
      Wgmma<Operands>(part_, a[step][i % kTerms], Describe(first_word + 2 * step), i == 0);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    if constexpr (kTakesTurns) {
      Turns::PassOn();
      if (std::exchange(is_first_chain_, false)) meanwhile_();
    }
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
#pragma unroll
    for (float (&sums)[4] : part_)
      asm volatile("" : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]));
    return part_;
  }

  // The input from that word on, without a swizzle. The fields count 16 bytes.
  __device__ uint64_t Describe(int word) const {
    const uint32_t start = SharedAddress(input_.tile) % 0x40000 / 16;
    constexpr uint32_t kToNextWord = StagedLayout::kWordBytes / 16;
    return uint64_t{Input::kBatchTileBytes / 16} << 32 |
           (start + (kToNextWord << 16) + word * kToNextWord);
  }

  Input input_;
  Sums<kBatchTiles>& part_;
  Meanwhile meanwhile_;
  bool is_first_chain_ = true;
};

}  // namespace qlinear::cuda
