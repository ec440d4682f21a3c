#include "kernels/format/tiling.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <type_traits>

#include "base/arithmetic.h"
#include "base/memory.h"

namespace qlinear {
namespace {

constexpr int64_t kSectionAlignment = 16;

// The widest span that the tensor-core loop has for these groups, or 0.
int TunedSpan(const QuantizedMatrix& matrix) {
  const ElementInfo info = InfoOf(matrix.element);
  const FloatType scales = matrix.scales.type;
  const auto has_kernel = [&](int span) {
    return (info.tuned_spans & span) != 0 &&
           (info.has_byte_scales() ? scales == ByteScaleType(span) : SizeOf(scales) > 1);
  };
  if (matrix.column_groups() == 1 && has_kernel(kTileColumns)) return kWholeRow;
  for (int span = kTileColumns; span > 0; span /= 2) {
    if (has_kernel(span) && matrix.group_columns % span == 0) return span;
  }
  return 0;
}

// Everything but the counts of tiles and spans, which follow from the column order.
TileFormat ChooseFormat(const QuantizedMatrix& matrix, TileOrder order) {
  const bool has_offsets = !matrix.offsets.empty();
  const bool types_agree = !has_offsets || matrix.offsets.type == matrix.scales.type;
  TileFormat format{.element = matrix.element,
                    .scale_type = types_agree ? matrix.scales.type : FloatType::kF32,
                    .scales_divide = matrix.scales_divide,
                    .has_offsets = has_offsets};
  if (matrix.has_varying_zeros()) {
    format.zero_bits = ZeroBits(InfoOf(matrix.element).bits);
  } else {
    format.zero = matrix.zeros.empty() ? matrix.zero : matrix.zeros.front();
  }

  format.span = order == TileOrder::kTensorCore ? TunedSpan(matrix) : 0;
  format.tuned = format.span != 0;
  if (!format.tuned) {
    format.span = matrix.column_groups() == 1 ? kWholeRow : static_cast<int>(matrix.group_columns);
    // Groups that run down the columns would dwarf the codes if every row had its own copy.
    if (matrix.group_rows > 1 && format.span < 16) {
      format.rows_share_slot = true;
      format.record_rows = static_cast<int>(matrix.group_rows);
    }
  }
  if (format.tuned) format.record_spans = std::max(kTileColumns / format.span, 1);
  return format;
}

struct ColumnOrder {
  std::vector<int32_t> position_of_column;  // Without the padding.
  std::vector<int32_t> group_of_span;
  int positions = 0;
};

// Sorts the columns by group, and starts each group on a new span.
ColumnOrder OrderColumns(const QuantizedMatrix& matrix, const TileFormat& format) {
  std::vector<int> sizes(matrix.column_groups());
  for (int64_t column = 0; column < matrix.columns; ++column) ++sizes[matrix.GroupOf(column)];

  ColumnOrder order;
  std::vector<int> next(sizes.size());
  for (int group = 0; group < std::ssize(sizes); ++group) {
    next[group] = static_cast<int>(order.group_of_span.size()) * format.span;
    order.group_of_span.insert(order.group_of_span.end(), CeilDiv(sizes[group], format.span),
                               group);
  }
  for (int64_t column = 0; column < matrix.columns; ++column) {
    int position = next[matrix.GroupOf(column)]++;
    if (format.interleaves_spans()) {
      position = position / 32 * 32 + position % 16 / 4 * 8 + position % 32 / 16 * 4 + position % 4;
    }
    order.position_of_column.push_back(position);
    order.positions = std::max(order.positions, position + 1);
  }
  return order;
}

// Gives the padding columns the positions that are left. Empty if that moves no column.
std::vector<int32_t> CompletePermutation(std::vector<int32_t> positions, int size) {
  std::vector<bool> taken(size);
  for (const int32_t position : positions) taken[position] = true;
  for (int position = 0; position < size; ++position) {
    if (!taken[position]) positions.push_back(position);
  }
  return std::ranges::is_sorted(positions) ? std::vector<int32_t>{} : positions;
}

void WriteRecords(const QuantizedMatrix& matrix, const TileFormat& format,
                  const std::vector<int32_t>& group_of_span, uint8_t* records) {
  const auto in_scale_type = [&](const FloatArray& values) {
    return values.type == format.scale_type ? values : FloatArray::From(values.Widened());
  };
  const FloatArray scales = in_scale_type(matrix.scales);
  const FloatArray offsets = in_scale_type(matrix.offsets);
  const int64_t size = SizeOf(format.scale_type);
  const int step = format.rows_share_slot ? format.record_rows : 1;

  for (int row = 0; row < RoundUp<int64_t>(matrix.rows, format.record_rows); row += step) {
    // Padding repeats real parameters: a zero might be divided by.
    const int64_t first =
        std::min<int64_t>(row, matrix.rows - 1) / matrix.group_rows * matrix.column_groups();
    for (int span = 0; span < std::ssize(group_of_span); ++span) {
      const int64_t index = first + group_of_span[span];
      uint8_t* record = records + format.RecordOffset(row, span);
      const int slot = format.Slot(row, span);
      std::copy_n(&scales.bytes[index * size], size, record + slot * size);
      if (format.has_offsets) {
        std::copy_n(&offsets.bytes[index * size], size, record + format.offsets_at() + slot * size);
      }
      if (format.zero_bits != 0) {
        const int bit = slot * format.zero_bits;
        record[format.zeros_at() + bit / 8] |= matrix.zeros[index] << bit % 8;
      }
    }
  }
}

// Packs the tile whose first code is `codes`, in rows that are `pitch` apart.
template <typename Order, int kBits, typename CodeType>
void PackTile(const CodeType* codes, int64_t pitch, uint8_t* tile) {
  for (int fragment = 0; fragment < kTileFragments; ++fragment) {
    const CodeType* origin = codes + Order::Row(fragment, 0) * pitch + Order::Column(fragment, 0);
    std::array<uint32_t, FragmentWords(kBits)> words{};
#pragma GCC unroll 32
    for (int pair = 0; pair < kFragmentCodes / 2; ++pair) {
      const CodeType* both = origin + Order::Row(0, 2 * pair) * pitch + Order::Column(0, 2 * pair);
      for (int index = 0; index < MostPieces(kBits); ++index) {
        const Piece piece = PieceOf(kBits, pair, index);
        const auto bits = [&](uint32_t code) { return code >> piece.first_bit & piece.mask(); };
        words[piece.word] |= (bits(both[0]) | bits(both[1]) << 16) << piece.shift;
      }
    }
    for (int word = 0; word < FragmentWords(kBits); ++word) {
      StoreAs<uint32_t>(tile, Order::WordIndex(kBits, fragment, word), words[word]);
    }
  }
}

template <typename Order, int kBits>
void WriteCodes(const CodeSource& source, const MatrixLayout& layout,
                const TiledMatrix::Sink& sink) {
  using CodeType =
      std::conditional_t<kBits <= 8, uint8_t, std::conditional_t<kBits == 16, uint16_t, uint32_t>>;
  const int64_t pitch = layout.format.padded_columns();
  const int64_t columns = layout.columns;
  const int32_t* positions = layout.position_of_column.data();
  std::vector<CodeType> panel(kPanelRows * pitch);
  Bytes tiles(int64_t{layout.format.tiles} * TileBytes(kBits));

  for (int64_t first = 0; first < layout.rows; first += kPanelRows) {
    const int64_t rows = std::min<int64_t>(kPanelRows, layout.rows - first);
    const std::span<const uint8_t> codes = source(first, rows);
    for (int64_t row = 0; row < rows; ++row) {
      const uint8_t* from = &codes[row * columns * sizeof(CodeType)];
      CodeType* to = &panel[row * pitch];
      if (layout.position_of_column.empty()) {
        std::memcpy(to, from, columns * sizeof(CodeType));
      } else {
        for (int64_t k = 0; k < columns; ++k) to[positions[k]] = LoadAs<CodeType>(from, k);
      }
    }
    for (int64_t tile = 0; tile < layout.format.tiles; ++tile) {
      PackTile<Order, kBits>(&panel[tile * kTileColumns], pitch, &tiles[tile * TileBytes(kBits)]);
    }
    sink(tiles);
  }
}

}  // namespace

MatrixView MatrixLayout::ViewAt(const uint8_t* block) const {
  return {.codes = block,
          .records = block + records_at,
          .bias = bias_at < bytes ? reinterpret_cast<const float*>(block + bias_at) : nullptr,
          .rows = rows,
          .factor = factor};
}

std::vector<int32_t> MatrixLayout::ColumnAtPosition() const {
  std::vector<int32_t> inverse(position_of_column.size());
  for (int column = 0; column < std::ssize(inverse); ++column) {
    inverse[position_of_column[column]] = column;
  }
  return inverse;
}

TiledMatrix Tile(const QuantizedMatrix& matrix, TileOrder order, CodeSource source) {
  if (!source) {
    source = [&matrix](int64_t first_row, int64_t rows) {
      const int64_t pitch = matrix.columns * InfoOf(matrix.element).code_bytes();
      return std::span(matrix.codes).subspan(first_row * pitch, rows * pitch);
    };
  }
  TileFormat format = ChooseFormat(matrix, order);
  ColumnOrder columns = OrderColumns(matrix, format);
  format.tiles = CeilDiv(columns.positions, kTileColumns);
  const int spans = CeilDiv(format.padded_columns(), format.span);
  format.records = spans / format.record_spans;
  columns.group_of_span.resize(spans, int32_t{columns.group_of_span.back()});

  MatrixLayout layout{.format = format,
                      .rows = static_cast<int>(matrix.rows),
                      .columns = static_cast<int>(matrix.columns),
                      .factor = matrix.factor,
                      .position_of_column = CompletePermutation(
                          std::move(columns.position_of_column), format.padded_columns())};
  layout.records_at =
      CeilDiv(matrix.rows, kPanelRows) * format.tiles * TileBytes(InfoOf(matrix.element).bits);
  const int64_t record_bytes = format.RecordOffset(RoundUp(layout.rows, format.record_rows), 0);
  layout.bias_at = layout.records_at + RoundUp(record_bytes, kSectionAlignment);
  layout.bytes = layout.bias_at + std::ssize(matrix.bias) * SizeOf(FloatType::kF32);

  auto write = [&matrix, order, layout, source = std::move(source),
                groups = std::move(columns.group_of_span)](const TiledMatrix::Sink& sink) {
    VisitElement(matrix.element, [&](auto element) {
      constexpr int kBits = InfoOf(element).bits;
      if (order == TileOrder::kTensorCore)
        return WriteCodes<TensorCoreOrder, kBits>(source, layout, sink);
      WriteCodes<SimdOrder, kBits>(source, layout, sink);
    });
    Bytes rest(layout.bytes - layout.records_at);
    WriteRecords(matrix, layout.format, groups, rest.data());
    Narrow(matrix.bias, FloatType::kF32, rest.data() + (layout.bias_at - layout.records_at));
    sink(rest);
  };
  return {std::move(layout), std::move(write)};
}

Bytes TiledMatrix::Block() const {
  Bytes block;
  Reserve(block, layout.bytes);
  write(
      [&](std::span<const uint8_t> part) { block.insert(block.end(), part.begin(), part.end()); });
  return block;
}

}  // namespace qlinear
