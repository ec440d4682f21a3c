#include "kernels/format/slicing.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace qlinear {
namespace {

std::vector<int> Expand(const Intervals& intervals) {
  std::vector<int> indices;
  for (const auto [first, count] : intervals) {
    for (int i = first; i < first + count; ++i) indices.push_back(i);
  }
  return indices;
}

// Of a row-major table with `height` × `width` items of any size, which may be empty.
template <typename T>
std::vector<T> Select(const std::vector<T>& table, int64_t height, int64_t width,
                      const Intervals& rows, const Intervals& columns) {
  const int64_t item = std::ssize(table) / (height * width);
  std::vector<T> selected;
  selected.reserve(item * CountOf(rows) * CountOf(columns));
  for (const int row : Expand(rows)) {
    for (const auto [first, count] : columns) {
      const auto begin = table.begin() + (row * width + first) * item;
      selected.insert(selected.end(), begin, begin + count * item);
    }
  }
  return selected;
}

// Leaves the sizes of the groups, and the group of each column, to the caller.
QuantizedMatrix Take(const QuantizedMatrix& matrix, const Intervals& rows, const Intervals& columns,
                     const Intervals& row_groups, const Intervals& column_groups) {
  const auto grid = [&](const Bytes& all) {
    return Select(all, matrix.row_groups(), matrix.column_groups(), row_groups, column_groups);
  };
  return {.element = matrix.element,
          .rows = CountOf(rows),
          .columns = CountOf(columns),
          .codes = Select(matrix.codes, matrix.rows, matrix.columns, rows, columns),
          .codebook = matrix.codebook,
          .group_rows = matrix.group_rows,
          .group_columns = matrix.group_columns,
          .scales = {matrix.scales.type, grid(matrix.scales.bytes)},
          .factor = matrix.factor,
          .zero = matrix.zero,
          .zeros = grid(matrix.zeros),
          .offsets = {matrix.offsets.type, grid(matrix.offsets.bytes)},
          .scales_divide = matrix.scales_divide,
          .multipliers = {.type = matrix.multipliers.type,
                          .span = matrix.multipliers.span,
                          .of_scales = grid(matrix.multipliers.of_scales),
                          .of_offsets = grid(matrix.multipliers.of_offsets),
                          .table = matrix.multipliers.table,
                          .addend = matrix.multipliers.addend},
          .bias = Select(matrix.bias, matrix.rows, 1, rows, {{0, 1}})};
}

Intervals All(int64_t count) { return {{0, static_cast<int>(count)}}; }

}  // namespace

int CountOf(const Intervals& intervals) {
  int count = 0;
  for (const Interval& interval : intervals) count += interval.count;
  return count;
}

void Append(Interval more, Intervals& intervals) {
  if (!intervals.empty() && intervals.back().first + intervals.back().count == more.first) {
    intervals.back().count += more.count;
  } else if (more.count > 0) {
    intervals.push_back(more);
  }
}

QuantizedMatrix TakeRows(const QuantizedMatrix& matrix, const Intervals& rows) {
  // New groups are as tall as they can be while each stays within one of the old.
  const std::vector<int> indices = Expand(rows);
  const auto group_at = [&](size_t i) { return static_cast<int>(indices[i] / matrix.group_rows); };
  size_t height = 0;
  for (size_t i = 1; i < indices.size(); ++i) {
    if (group_at(i) != group_at(i - 1)) height = std::gcd(height, i);
  }
  if (height == 0) height = indices.size();
  Intervals groups;
  for (size_t i = 0; i < indices.size(); i += height) Append({group_at(i), 1}, groups);

  QuantizedMatrix part =
      Take(matrix, rows, All(matrix.columns), groups, All(matrix.column_groups()));
  part.group_rows = static_cast<int64_t>(height);
  part.group_of_column = matrix.group_of_column;
  return part;
}

QuantizedMatrix TakeColumns(const QuantizedMatrix& matrix, const Intervals& columns) {
  Intervals groups;
  std::vector<int32_t> group_of_column;
  int count = 0;
  int last = -1;
  for (const int column : Expand(columns)) {
    const auto group = static_cast<int>(matrix.GroupOf(column));
    if (std::exchange(last, group) != group) {
      Append({group, 1}, groups);
      ++count;
    }
    group_of_column.push_back(count - 1);
  }

  // Act-order allows groups of any size, but the grid's width must follow from the usual one.
  const int64_t width = std::ssize(group_of_column);
  int64_t usual = std::min(matrix.group_columns, width);
  if (CeilDiv(width, usual) < count) usual = width / count;
  for (; count < CeilDiv(width, usual); ++count) groups.push_back({last, 1});

  QuantizedMatrix part = Take(matrix, All(matrix.rows), columns, All(matrix.row_groups()), groups);
  part.group_columns = usual;
  part.group_of_column = std::move(group_of_column);
  return part;
}

}  // namespace qlinear
