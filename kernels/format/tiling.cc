#include "kernels/format/tiling.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <type_traits>

#include "base/arithmetic.h"

namespace qlinear {
namespace {

constexpr int64_t kSectionAlignment = 16;

// The widest span that the tensor-core loop has for these groups, or 0.
int TunedSpan(const QuantizedMatrix& matrix) {
  const ElementInfo info = InfoOf(matrix.element);
  if (info.has_byte_scales() != (SizeOf(matrix.scales.type) == 1)) return 0;
  if (matrix.column_groups() == 1 && (info.tuned_spans & kTileColumns) != 0) return kWholeRow;
  for (int span = kTileColumns; span > 0; span /= 2) {
    if ((info.tuned_spans & span) != 0 && matrix.group_columns % span == 0) return span;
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
      format.slots = 1;
      format.record_rows = static_cast<int>(matrix.group_rows);
    }
  }
  format.offsets_at = format.slots * SizeOf(format.scale_type);
  format.zeros_at = format.offsets_at * (has_offsets ? 2 : 1);
  format.record_bytes = RoundUp(format.zeros_at + CeilDiv(format.slots * format.zero_bits, 8),
                                SizeOf(format.scale_type));
  if (format.tuned) format.record_bytes_per_tile = kTileColumns / format.span * format.record_bytes;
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
  const int step = format.record_rows / format.slots;

  for (int row = 0; row < RoundUp<int64_t>(matrix.rows, format.record_rows); row += step) {
    // Padding repeats real parameters: a zero might be divided by.
    const int64_t first =
        std::min<int64_t>(row, matrix.rows - 1) / matrix.group_rows * matrix.column_groups();
    const int slot = format.Slot(row);
    uint8_t* record = records + format.RecordOffset(row, 0);
    for (const int32_t group : group_of_span) {
      const int64_t index = first + group;
      std::copy_n(&scales.bytes[index * size], size, record + slot * size);
      if (format.has_offsets) {
        std::copy_n(&offsets.bytes[index * size], size, record + format.offsets_at + slot * size);
      }
      if (format.zero_bits != 0) {
        const int bit = slot * format.zero_bits;
        record[format.zeros_at + bit / 8] |= matrix.zeros[index] << bit % 8;
      }
      record += format.record_bytes;
    }
  }
}

// Packs the tile whose first code is `codes`, in rows that are `pitch` apart.
template <typename Order, int kBits, typename CodeType>
void PackTile(const CodeType* codes, int64_t pitch, uint8_t* tile) {
  constexpr Plane kLow = LowPlane(kBits);
  constexpr Plane kHigh = HighPlane(kBits);
  for (int fragment = 0; fragment < kTileFragments; ++fragment) {
    const CodeType* origin = codes + Order::Row(fragment, 0) * pitch + Order::Column(fragment, 0);
    std::array<uint32_t, FragmentWords(kBits)> words{};
#pragma GCC unroll 64
    for (int i = 0; i < kFragmentCodes; ++i) {
      const uint32_t code = origin[Order::Row(0, i) * pitch + Order::Column(0, i)];
      words[kLow.Word(i)] |= (code & kLow.mask()) << kLow.Shift(i);
      if constexpr (kHigh.width > 0) words[kHigh.Word(i)] |= code >> kLow.width << kHigh.Shift(i);
    }
    for (int word = 0; word < FragmentWords(kBits); ++word) {
      StoreAs<uint32_t>(tile, Order::WordIndex(kBits, fragment, word), words[word]);
    }
  }
}

template <typename Order, int kBits>
void WriteCodes(const QuantizedMatrix& matrix, const MatrixLayout& layout, uint8_t* tiles) {
  using CodeType =
      std::conditional_t<kBits <= 8, uint8_t, std::conditional_t<kBits == 16, uint16_t, uint32_t>>;
  const int64_t pitch = layout.format.padded_columns();
  const int64_t columns = matrix.columns;
  const int32_t* positions = layout.position_of_column.data();
  std::vector<CodeType> panel(kPanelRows * pitch);

  for (int64_t first = 0; first < matrix.rows; first += kPanelRows) {
    for (int64_t row = first; row < std::min(first + kPanelRows, matrix.rows); ++row) {
      const uint8_t* from = &matrix.codes[row * columns * sizeof(CodeType)];
      CodeType* to = &panel[(row - first) * pitch];
      if (layout.position_of_column.empty()) {
        std::memcpy(to, from, columns * sizeof(CodeType));
      } else {
        for (int64_t k = 0; k < columns; ++k) to[positions[k]] = LoadAs<CodeType>(from, k);
      }
    }
    for (int64_t column = 0; column < pitch; column += kTileColumns) {
      PackTile<Order, kBits>(&panel[column], pitch, tiles);
      tiles += TileBytes(kBits);
    }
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

TiledMatrix Tile(const QuantizedMatrix& matrix, TileOrder order) {
  TileFormat format = ChooseFormat(matrix, order);
  ColumnOrder columns = OrderColumns(matrix, format);
  format.tiles = CeilDiv(columns.positions, kTileColumns);
  format.spans = CeilDiv(format.padded_columns(), format.span);
  columns.group_of_span.resize(format.spans, int32_t{columns.group_of_span.back()});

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

  Bytes block(layout.bytes);
  VisitElement(matrix.element, [&](auto element) {
    constexpr int kBits = InfoOf(element).bits;
    if (order == TileOrder::kTensorCore) {
      WriteCodes<TensorCoreOrder, kBits>(matrix, layout, block.data());
    } else {
      WriteCodes<SimdOrder, kBits>(matrix, layout, block.data());
    }
  });
  WriteRecords(matrix, format, columns.group_of_span, block.data() + layout.records_at);
  Narrow(matrix.bias, FloatType::kF32, block.data() + layout.bias_at);
  return {std::move(layout), std::move(block)};
}

}  // namespace qlinear
