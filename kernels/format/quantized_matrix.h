#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "kernels/format/element.h"
#include "kernels/format/float_type.h"
#include "kernels/format/multipliers.h"

namespace qlinear {

// The most rows or columns of a layer.
inline constexpr int64_t kMaxFeatures = 1'000'000;

// Only for a matrix whose rows are whole groups of kMultipliedColumns, in order.
struct Multipliers {
  MultiplierType type = MultiplierType::kNone;
  int span = 0;
  Bytes of_scales;   // [rows, columns / span]
  Bytes of_offsets;  // The same, if there are offsets.
  std::vector<float> table;
  float addend = 0;

  explicit operator bool() const { return type != MultiplierType::kNone; }
};

// What every checkpoint format is read into:
//
//   W[n, k] = factor · (scale · (value(code[n, k]) − zero) + offset)
//
// Scales, zeros and offsets are row-major grids of [row_groups(), column_groups()], with one entry
// for each block of group_rows × group_columns weights. The last blocks may be short.
struct QuantizedMatrix {
  Element element = Element::kF16;
  int64_t rows = 0;             // N, the outputs.
  int64_t columns = 0;          // K, the inputs.
  Bytes codes;                  // Row-major, one code in each `code_bytes()`.
  std::vector<float> codebook;  // The value of each code, if the element is of that kind.

  int64_t group_rows = 1;
  int64_t group_columns = 0;
  // Act-order: each column's group. Empty means column / group_columns.
  std::vector<int32_t> group_of_column;

  FloatArray scales;
  float factor = 1;
  // Only integer elements have zeros and offsets.
  uint8_t zero = 0;  // Stands for `zeros` while that is empty.
  Bytes zeros;
  FloatArray offsets;          // May be empty.
  bool scales_divide = false;  // Only with offsets: the stored scales are reciprocals.
  Multipliers multipliers;
  std::vector<float> bias;  // One per row, or empty.

  // Unquantized weights, of type F16, BF16 or F32.
  static QuantizedMatrix Dense(int64_t rows, int64_t columns, FloatArray weights);

  int64_t row_groups() const { return CeilDiv(rows, group_rows); }
  int64_t column_groups() const { return CeilDiv(columns, group_columns); }
  int64_t GroupOf(int64_t column) const {
    return group_of_column.empty() ? column / group_columns : group_of_column[column];
  }
  bool has_varying_zeros() const;

  // A short name, such as "int4_g128_zp".
  std::string FormatName() const;
};

// The type of a dense element's values.
FloatType FloatTypeOf(Element dense);

}  // namespace qlinear
