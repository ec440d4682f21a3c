#include "tests/support/random.h"

#include <algorithm>
#include <cmath>

#include "tests/support/reference.h"

namespace qlinear::test {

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

  const float step =
      typical / static_cast<float>(
                    CodeValue(spec.element, (1U << (info.bits - 1)) - 2 + info.is_integer() * 2));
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

  if (spec.act_order) {
    for (int64_t k = 0; k < spec.columns; ++k)
      matrix.group_of_column.push_back(static_cast<int32_t>(k / matrix.group_columns));
    std::ranges::shuffle(matrix.group_of_column, engine_);
  }
  return matrix;
}

}  // namespace qlinear::test
