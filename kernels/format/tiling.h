// Rewrites a QuantizedMatrix into the layout of tile.h.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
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

  // The matrix is one block of memory: codes, records, then any tables and bias.
  int64_t records_at = 0;
  int64_t tables_at = 0;
  int64_t bias_at = 0;
  int64_t bytes = 0;

  MatrixView ViewAt(const uint8_t* block) const;
  // The inverse of `position_of_column`.
  std::vector<int32_t> ColumnAtPosition() const;
};

// The block is made as it is asked for, so that the host never has to hold it beside the matrix.
struct TiledMatrix {
  using Sink = std::function<void(std::span<const uint8_t>)>;

  MatrixLayout layout;
  std::function<void(const Sink&)> write;  // Gives the block in consecutive parts.

  Bytes Block() const;
};

// Gives the codes of some rows, which last until it is asked again. Rows are asked for in order.
using CodeSource = std::function<std::span<const uint8_t>(int64_t first_row, int64_t rows)>;

// The matrix must outlive any use of `write`. A `source` stands in for its codes.
TiledMatrix Tile(const QuantizedMatrix& matrix, TileOrder order, CodeSource source = {});

}  // namespace qlinear
