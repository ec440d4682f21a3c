#include "kernels/format/float_type.h"

#include <cmath>

#include "tests/support/reference.h"
#include "tests/support/testing.h"

namespace qlinear::test {
namespace {

constexpr std::array kSmallTypes{std::pair(FloatType::kF16, Element::kF16),
                                 std::pair(FloatType::kBF16, Element::kBF16),
                                 std::pair(FloatType::kE4M3, Element::kE4M3)};

float Widened(FloatType type, uint32_t code) {
  float value = 0;
  Widen(type, &code, {&value, 1});
  return value;
}

uint32_t Narrowed(FloatType type, float value) {
  uint32_t code = 0;
  Narrow({&value, 1}, type, &code);
  return code;
}

TEST(FloatTypeTest, EveryCodeWidensExactly) {
  for (const auto& [type, element] : kSmallTypes) {
    for (uint32_t code = 0; code < 1U << 8 * SizeOf(type); ++code) {
      const bool finite = IsFiniteCode(element, code);
      ASSERT_EQ(AllFinite(type, &code, 1), finite) << NameOf(type) << ' ' << code;
      ASSERT_EQ(std::isfinite(Widened(type, code)), finite) << NameOf(type) << ' ' << code;
      if (!finite) continue;
      ASSERT_EQ(Widened(type, code), CodeValue(element, code)) << NameOf(type);
      ASSERT_EQ(Narrowed(type, Widened(type, code)), code) << NameOf(type);
    }
  }
}

TEST(FloatTypeTest, NarrowingRoundsToNearestEven) {
  for (const auto& [type, element] : kSmallTypes) {
    for (uint32_t code = 0; IsFiniteCode(element, code + 1); ++code) {
      const auto middle =
          static_cast<float>((CodeValue(element, code) + CodeValue(element, code + 1)) / 2);
      ASSERT_EQ(Narrowed(type, std::nextafter(middle, 0.0F)), code) << NameOf(type);
      ASSERT_EQ(Narrowed(type, middle), code + code % 2) << NameOf(type);
      ASSERT_EQ(Narrowed(type, std::nextafter(middle, INFINITY)), code + 1) << NameOf(type);
    }
  }
}

TEST(FloatTypeTest, OverflowAndNaNSurviveNarrowing) {
  EXPECT_EQ(Widened(FloatType::kF16, Narrowed(FloatType::kF16, -65520)), -INFINITY);
  EXPECT_EQ(Widened(FloatType::kE4M3, Narrowed(FloatType::kE4M3, 1e9)), 448);
  for (const auto& [type, element] : kSmallTypes) {
    EXPECT_TRUE(std::isnan(Widened(type, Narrowed(type, NAN)))) << NameOf(type);
  }
}

}  // namespace
}  // namespace qlinear::test
