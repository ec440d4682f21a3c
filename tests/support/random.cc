#include "tests/support/random.h"

#include <algorithm>
#include <cmath>

#include "tests/support/reference.h"

#include "kernels/format/tile.h"

namespace qlinear::test {

std::vector<MatrixSpec> TunedSpecs(Element element) {
  using enum FloatType;
  const ElementInfo info = InfoOf(element);
  std::vector<MatrixSpec> specs;
  for (const int span : {8, 16, 32, 64, 128}) {
    if (TunedTwoLevelKind(element, span).span != 0) specs.push_back(TwoLevelSpec(element, span));
    if ((info.tuned_spans & span) == 0) continue;
    const auto add = [&](FloatType scale_type, bool zeros = false, bool offsets = false) {
      specs.push_back({.element = element,
                       .group_columns = span,
                       .scale_type = scale_type,
                       .zeros = zeros,
                       .offsets = offsets,
                       .bias = true});
    };
    add(info.has_byte_scales() ? ByteScaleType(span) : kF16);
    if (info.is_float()) continue;
    add(kF32);
    if (info.is_codebook()) continue;
    add(kBF16, /*zeros=*/true);
    add(kBF16, /*zeros=*/false, /*offsets=*/true);
    add(kF16, /*zeros=*/true, /*offsets=*/true);
  }
  return specs;
}

MatrixSpec TwoLevelSpec(Element element, int span) {
  const TwoLevelKind kind = TunedTwoLevelKind(element, span);
  return {.element = element,
          .group_columns = kMultipliedColumns,
          .scale_type = kind.scale_type,
          .offsets = kind.has_offsets,
          .multipliers = kind.type,
          .multiplier_span = span};
}

std::vector<float> Random::Normal(int64_t count, float deviation) {
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(engine_);
  return values;
}

Bytes Random::Codes(int64_t count, int bits) {
  Bytes codes(RoundUp(count, 8));
  const uint64_t mask = ((1U << bits) - 1) * 0x0101010101010101U;
  for (int64_t i = 0; i < std::ssize(codes) / 8; ++i)
    StoreAs<uint64_t>(codes.data(), i, engine_() & mask);
  codes.resize(count);
  return codes;
}

std::vector<float> Random::Codebook(Element element) {
  const ElementInfo info = InfoOf(element);
  std::vector<float> values = Normal(info.is_codebook() ? 1 << info.bits : 0);
  if (element == Element::kWideCodebook4) return values;
  for (float& value : values) value = static_cast<float>(Between(-128, 127)) / 64;
  return values;
}

QuantizedMatrix Random::Matrix(const MatrixSpec& spec) {
  const ElementInfo info = InfoOf(spec.element);
  const float typical = 1 / std::sqrt(static_cast<float>(spec.columns));
  const std::vector<float> bias = Normal(spec.bias ? spec.rows : 0);
  if (info.is_dense()) {
    QuantizedMatrix dense = QuantizedMatrix::Dense(
        spec.rows, spec.columns,
        FloatArray::From(Normal(spec.rows * spec.columns, typical), FloatTypeOf(spec.element)));
    dense.bias = bias;
    return dense;
  }

  QuantizedMatrix matrix{.element = spec.element,
                         .rows = spec.rows,
                         .columns = spec.columns,
                         .codes = Codes(spec.rows * spec.columns, info.bits),
                         .codebook = Codebook(spec.element),
                         .group_rows = std::min(spec.group_rows, spec.rows),
                         .group_columns = spec.group_columns == 0
                                              ? spec.columns
                                              : std::min(spec.group_columns, spec.columns),
                         .scales_divide = spec.scales_divide,
                         .bias = bias};
  if (spec.element == Element::kE4M3) {
    std::ranges::replace_if(
        matrix.codes, [](uint8_t code) { return !IsFiniteCode(Element::kE4M3, code); }, 0);
  }
  const int64_t groups = matrix.row_groups() * matrix.column_groups();
  if (info.is_integer()) matrix.zero = 1 << (info.bits - 1);
  if (spec.zeros) matrix.zeros = Codes(groups, info.bits);
  if (spec.offsets) matrix.offsets = FloatArray::From(Normal(groups, typical), spec.scale_type);

  const uint32_t large_code = (1U << (info.bits - 1)) - 2 + info.is_integer() * 2;
  const float step = info.is_codebook()
                         ? typical
                         : typical / static_cast<float>(CodeValue(spec.element, large_code));
  std::vector<float> scales = Normal(groups);
  if (SizeOf(spec.scale_type) == 1) matrix.factor = step;
  for (float& scale : scales) {
    scale = std::copysign(0.5F + std::abs(scale), scale) * step / matrix.factor;
    if (spec.scales_divide) scale = 1 / scale;
  }
  matrix.scales = FloatArray::From(scales, spec.scale_type);
  if (spec.scale_type == FloatType::kE8M0) {
    for (uint8_t& exponent : matrix.scales.bytes) exponent = Between(125, 129);
  }

  if (spec.multipliers != MultiplierType::kNone) {
    const int64_t count = spec.rows * spec.columns / spec.multiplier_span;
    const int bits = BitsOf(spec.multipliers);
    const bool looked_up = spec.multipliers == MultiplierType::kLookedUp;
    matrix.multipliers = {.type = spec.multipliers,
                          .span = spec.multiplier_span,
                          .of_scales = Codes(count, bits),
                          .of_offsets = Codes(spec.offsets ? count : 0, bits),
                          .table = Normal(looked_up ? 256 : 0),
                          .addend = looked_up ? step : 0};
    if (!looked_up) matrix.factor /= static_cast<float>(1 << (bits - 2));
  }

  if (spec.act_order) {
    for (int64_t k = 0; k < spec.columns; ++k)
      matrix.group_of_column.push_back(static_cast<int32_t>(k / matrix.group_columns));
    std::ranges::shuffle(matrix.group_of_column, engine_);
  }
  return matrix;
}

}  // namespace qlinear::test
