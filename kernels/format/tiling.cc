#include "kernels/format/tiling.h"

#include <algorithm>
#include <array>
#include <cstddef>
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

  if (const Multipliers& multipliers = matrix.multipliers) {
    const TwoLevelKind kind{matrix.element, multipliers.span, multipliers.type, has_offsets,
                            format.scale_type};
    format.tuned = order == TileOrder::kTensorCore && format.zero_bits == 0 &&
                   !format.scales_divide && kind == TunedTwoLevelKind(kind.element, kind.span);
    format.multipliers = multipliers.type;
    format.multiplier_span = multipliers.span;
    format.span = kMultipliedColumns;
    return format;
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
    const int position = format.Interleaved(next[matrix.GroupOf(column)]++);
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

// The inverse of FieldOf, for a field that is still zero.
void SetField(uint8_t* fields, int index, int bits, int value) {
  fields[index * bits / 8] |= value << index * bits % 8;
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
      if (format.zero_bits != 0)
        SetField(record + format.zeros_at(), slot, format.zero_bits, matrix.zeros[index]);
    }
  }
}

void WriteMultipliers(const QuantizedMatrix& matrix, const TileFormat& format, uint8_t* records) {
  const int spans = kMultipliedColumns / format.multiplier_span;
  const int bits = BitsOf(format.multipliers);
  std::vector<int> slots(spans);
  int64_t index = 0;
  for (int row = 0; row < matrix.rows; ++row) {
    for (int span = 0; span < spans; ++span) slots[span] = format.MultiplierSlot(row, span);
    for (int group = 0; group < format.records; ++group) {
      uint8_t* of_scales = records + format.RecordOffset(row, group) + format.multipliers_at();
      uint8_t* of_offsets = of_scales + format.multiplier_bytes();
      for (const int slot : slots) {
        if (format.has_offsets)
          SetField(of_offsets, slot, bits, matrix.multipliers.of_offsets[index]);
        SetField(of_scales, slot, bits, matrix.multipliers.of_scales[index++]);
      }
    }
  }
}

Tables::Operands AsOperands(const std::array<float, 16>& codebook, FloatType type) {
  const FloatArray rounded = FloatArray::From(codebook, type);
  std::vector<float> errors = rounded.Widened();
  std::ranges::transform(codebook, errors, errors.begin(), std::minus());
  const FloatArray left_over = FloatArray::From(errors, type);
  Tables::Operands operands{};
  for (int i = 0; i < std::ssize(codebook); ++i) {
    const uint32_t value = LoadAs<uint16_t>(rounded.bytes.data(), i);
    operands.terms[i] = value | uint32_t{LoadAs<uint16_t>(left_over.bytes.data(), i)} << 16;
    operands.low_bytes[i] = value;
    operands.high_bytes[i] = value >> 8;
  }
  return operands;
}

int64_t TableBytes(const QuantizedMatrix& matrix) {
  if (!matrix.multipliers.table.empty()) return sizeof(Tables);
  return matrix.codebook.empty() ? 0 : offsetof(Tables, multipliers);
}

void WriteTables(const QuantizedMatrix& matrix, uint8_t* to) {
  Tables tables{.addend = matrix.multipliers.addend};
  std::ranges::copy(matrix.codebook, tables.codebook.begin());
  tables.f16 = AsOperands(tables.codebook, FloatType::kF16);
  tables.bf16 = AsOperands(tables.codebook, FloatType::kBF16);
  std::ranges::copy(matrix.multipliers.table, tables.multipliers.begin());
  std::memcpy(to, &tables, TableBytes(matrix));
}

// Packs the tile whose first code is `codes`, in rows that are `pitch` apart.
template <typename Order, Packing kPacking, typename CodeType>
void PackTile(const CodeType* codes, int64_t pitch, uint8_t* tile) {
  constexpr int kBits = kPacking.bits;
  for (int fragment = 0; fragment < kTileFragments; ++fragment) {
    const CodeType* origin = codes + Order::Row(fragment, 0) * pitch + Order::Column(fragment, 0);
    std::array<uint32_t, FragmentWords(kBits)> words{};
#pragma GCC unroll 64
    for (int i = 0; i < kFragmentCodes; ++i) {
      const uint32_t code = origin[Order::Row(0, i) * pitch + Order::Column(0, i)];
      const int cell = i % kPacking.cells() * kPacking.cell_bits;
      for (int index = 0; index < kPacking.most_pieces(); ++index) {
        const Piece piece = kPacking.PieceOf(i / kPacking.cells(), index);
        words[piece.word] |= (code >> piece.first_bit & piece.mask()) << (cell + piece.shift);
      }
    }
    for (int word = 0; word < FragmentWords(kBits); ++word) {
      StoreAs<uint32_t>(tile, Order::WordIndex(kBits, fragment, word), words[word]);
    }
  }
}

template <typename Order, Packing kPacking>
void WriteCodes(const CodeSource& source, const MatrixLayout& layout,
                const TiledMatrix::Sink& sink) {
  constexpr int kBits = kPacking.bits;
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
      PackTile<Order, kPacking>(&panel[tile * kTileColumns], pitch,
                                &tiles[tile * TileBytes(kBits)]);
    }
    sink(tiles);
  }
}

}  // namespace

MatrixView MatrixLayout::ViewAt(const uint8_t* block) const {
  return {.codes = block,
          .records = block + records_at,
          .tables = reinterpret_cast<const Tables*>(block + tables_at),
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
  layout.tables_at = layout.records_at + RoundUp(record_bytes, kSectionAlignment);
  layout.bias_at = layout.tables_at + RoundUp(TableBytes(matrix), kSectionAlignment);
  layout.bytes = layout.bias_at + std::ssize(matrix.bias) * SizeOf(FloatType::kF32);

  auto write = [&matrix, order, layout, source = std::move(source),
                groups = std::move(columns.group_of_span)](const TiledMatrix::Sink& sink) {
    VisitElement(matrix.element, [&](auto element) {
      constexpr Packing kPacking = PackingOf(element);
      if (order == TileOrder::kTensorCore)
        return WriteCodes<TensorCoreOrder, kPacking>(source, layout, sink);
      WriteCodes<SimdOrder, kPacking>(source, layout, sink);
    });
    Bytes rest(layout.bytes - layout.records_at);
    WriteRecords(matrix, layout.format, groups, rest.data());
    if (matrix.multipliers) WriteMultipliers(matrix, layout.format, rest.data());
    if (TableBytes(matrix) > 0) WriteTables(matrix, &rest[layout.tables_at - layout.records_at]);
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
