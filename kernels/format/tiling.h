// Rewrites a QuantizedMatrix into the layout of tile.h.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/format/quantized_matrix.h"
#include "kernels/format/tile.h"

namespace qlinear {

enum class TileOrder : uint8_t { kTensorCore, kSimd };

struct MatrixLayout {
  TileFormat format;
  int rows = 0;
  int columns = 0;
  float factor = 1;
  // A permutation of the padded columns: where each one lies in the tiles. Columns from `columns`
  // on are padding, and their input is zero. Empty where every column stays in place.
  std::vector<int32_t> position_of_column;

  // The matrix is one block of memory: codes, records, then any bias.
  int64_t records_at = 0;
  int64_t bias_at = 0;
  int64_t bytes = 0;

  MatrixView ViewAt(const uint8_t* block) const;
  // The inverse of `position_of_column`.
  std::vector<int32_t> ColumnAtPosition() const;
};

struct TiledMatrix {
  MatrixLayout layout;
  Bytes block;
};

TiledMatrix Tile(const QuantizedMatrix& matrix, TileOrder order);

}  // namespace qlinear
