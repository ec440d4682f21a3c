// Plain descriptions of the rows that a back end reads and writes. Pointers lead into a lane's
// memory, and pitches count elements.
#pragma once

#include <cstdint>

#include "kernels/format/activation.h"
#include "kernels/format/float_type.h"

namespace qlinear {

// Input rows start at multiples of this many elements, so that kernels can load vectors.
inline constexpr int kInputAlignment = 8;

// Column k of a gated input is formula(row[k · stride], row[k · stride + up_offset]), from F32.
struct Gate {
  int stride = 0;  // 0 where the input is not gated.
  int up_offset = 0;
  GateFormula formula;

  bool operator==(const Gate&) const = default;
};

struct InputRows {
  const uint8_t* data = nullptr;
  const int32_t* picks = nullptr;  // Which rows to take. Null takes the first `count`.
  const float* scales = nullptr;   // FP8 only: a factor for each row of `data`.
  int count = 0;
  int pitch = 0;
  FloatType type = FloatType::kF16;
  Gate gate;

  bool operator==(const InputRows&) const = default;

  constexpr int SourceRow(int row) const { return picks == nullptr ? row : picks[row]; }
  constexpr const uint8_t* RowData(int source_row) const {
    return data + int64_t{source_row} * pitch * SizeOf(type);
  }
};

struct OutputRows {
  uint8_t* data = nullptr;
  int pitch = 0;
  FloatType type = FloatType::kF16;

  constexpr uint8_t* At(int row, int column) const {
    return data + (int64_t{row} * pitch + column) * SizeOf(type);
  }
  constexpr OutputRows From(int row, int column) const { return {At(row, column), pitch, type}; }
};

inline constexpr int kMaxTermsPerRow = 64;

// One part of a weighted sum of rows.
struct Term {
  int32_t row = 0;  // Negative where it is skipped, or another shard has the part.
  float weight = 0;
};

// output[m] = Σ weight · parts[row] over the terms of row m, in their order.
struct Mixture {
  const float* parts = nullptr;  // Rows of `columns` values.
  const Term* terms = nullptr;   // [rows, terms_per_row]
  int rows = 0;
  int columns = 0;
  int terms_per_row = 0;
  OutputRows output;
};

}  // namespace qlinear
