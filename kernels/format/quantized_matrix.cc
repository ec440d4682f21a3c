#include "kernels/format/quantized_matrix.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

namespace qlinear {

QuantizedMatrix QuantizedMatrix::Dense(int64_t rows, int64_t columns, FloatArray weights) {
  const Element narrow = weights.type == FloatType::kF16 ? Element::kF16 : Element::kBF16;
  return {.element = weights.type == FloatType::kF32 ? Element::kF32 : narrow,
          .rows = rows,
          .columns = columns,
          .codes = std::move(weights.bytes),
          .group_rows = rows,
          .group_columns = columns,
          .scales = FloatArray::From(std::array{1.0F}, FloatType::kF16)};
}

bool QuantizedMatrix::has_varying_zeros() const {
  return std::ranges::adjacent_find(zeros, std::not_equal_to{}) != zeros.end();
}

std::string QuantizedMatrix::FormatName() const {
  std::string name(InfoOf(element).name);
  if (InfoOf(element).is_dense()) return name;
  if (multipliers) {
    name += fmt::format("_g{}in{}", multipliers.span, group_columns);
  } else if (row_groups() == 1 && column_groups() == 1) {
    name += "_pt";
  } else if (group_rows > 1) {
    name += fmt::format("_b{}x{}", group_rows, group_columns);
  } else {
    name += column_groups() == 1 ? "_pc" : fmt::format("_g{}", group_columns);
  }
  if (has_varying_zeros()) name += "_zp";
  if (!offsets.empty()) name += "_min";
  if (!std::ranges::is_sorted(group_of_column)) name += "_act";
  return name;
}

FloatType FloatTypeOf(Element dense) {
  if (dense == Element::kF32) return FloatType::kF32;
  return dense == Element::kF16 ? FloatType::kF16 : FloatType::kBF16;
}

}  // namespace qlinear
