#include "kernels/format/tiling.h"

#include "tests/support/random.h"
#include "tests/support/testing.h"

namespace qlinear::test {
namespace {

TEST(TilingTest, WeightsKeepAboutTheirStoredSize) {
  using enum Element;
  constexpr FloatType kF32Scales = FloatType::kF32;
  constexpr int64_t kSide = 4096;
  struct Case {
    const char* name;
    double stored_bits;  // For each weight, scales and zero points included.
    MatrixSpec spec;
    double limit = 1.05;
  };
  for (Case test : std::initializer_list<Case>{
           {"GPTQ 2-bit", 2 + 18.0 / 128, {.element = kU2, .group_columns = 128, .zeros = true}},
           {"GPTQ 2-bit, g32", 2 + 18.0 / 32, {.element = kU2, .group_columns = 32, .zeros = true}},
           {"GPTQ 3-bit", 3 + 19.0 / 128, {.element = kU3, .group_columns = 128, .zeros = true}},
           {"GPTQ 3-bit, g32", 3 + 19.0 / 32, {.element = kU3, .group_columns = 32, .zeros = true}},
           {"GPTQ 4-bit", 4 + 20.0 / 128, {.group_columns = 128, .zeros = true, .act_order = true}},
           {"GPTQ 4-bit, g32", 4 + 20.0 / 32, {.group_columns = 32, .zeros = true}},
           {"GPTQ 8-bit", 8 + 24.0 / 128, {.element = kU8, .group_columns = 128, .zeros = true}},
           {"EETQ int4", 4, {}},
           {"EETQ int8", 8, {.element = kU8}},
           {"DeepSpeed",
            4 + 32.0 / 64,
            {.group_columns = 64, .offsets = true, .scales_divide = true}},
           {"DeepSpeed along N",
            4 + 32.0 / 64,
            {.group_columns = 1, .group_rows = 64, .offsets = true, .scales_divide = true}},
           {"FP5", 5, {.element = kE2M2}},
           {"FP6", 6, {.element = kE3M2}},
           {"block FP8",
            8,
            {.element = kE4M3, .group_columns = 128, .group_rows = 128, .scale_type = kF32Scales}},
           {"NVFP4", 4.5, {.element = kE2M1, .group_columns = 16, .scale_type = FloatType::kE4M3}},
           {"MXFP4", 4.25, {.element = kE2M1, .group_columns = 32, .scale_type = FloatType::kE8M0}},
           {"Q4_0", 4.5, {.group_columns = 32}},
           {"Q5_1", 6, {.element = kU5, .group_columns = 32, .offsets = true}},
           {"Q2_K", 2.625, TwoLevelSpec(kU2, 16)},
           {"Q3_K", 3.4375, TwoLevelSpec(kU3, 16)},
           {"Q4_K", 4.5, TwoLevelSpec(kU4, 32)},
           {"Q5_K", 5.5, TwoLevelSpec(kU5, 32)},
           {"Q6_K", 6.5625, TwoLevelSpec(kU6, 16)},
           {"IQ4_XS", 4.25, TwoLevelSpec(kCodebook4, 32)},
           {"IQ1_S", 1.5625, TwoLevelSpec(kCodebook2, 32), 1.5},
           {"IQ1_M", 1.75, TwoLevelSpec(kCodebook2, 8), 1.5},
           {"IQ2_XXS", 2.0625, TwoLevelSpec(kCodebook3, 32), 1.62},
           {"IQ2_XS", 2.3125, TwoLevelSpec(kCodebook3, 16), 1.55},
           {"Nested NF4", 4.127, TwoLevelSpec(kWideCodebook4, 64)},
           {"MLX 5-bit", 5.25, {.element = kU5, .group_columns = 128, .offsets = true}},
           {"MLX 6-bit", 6.5, {.element = kU6, .group_columns = 64, .offsets = true}},
       }) {
    test.spec.rows = test.spec.columns = kSide;
    const int64_t bytes = Tile(Random(1).Matrix(test.spec), TileOrder::kTensorCore).layout.bytes;
    EXPECT_LE(8.0 * static_cast<double>(bytes) / (kSide * kSide) / test.stored_bits, test.limit)
        << test.name;
  }
}

}  // namespace
}  // namespace qlinear::test
