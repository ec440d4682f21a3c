// Parts of a matrix, with exactly the weights that they have in the whole.
#pragma once

#include <span>
#include <vector>

#include "kernels/format/quantized_matrix.h"

namespace qlinear {

struct Interval {
  int first = 0;
  int count = 0;
};
// A list of indices, in that order.
using Intervals = std::vector<Interval>;

int CountOf(const Intervals& intervals);
// Extends the last interval where it can.
void Append(Interval more, Intervals& intervals);

// Neither list may be empty.
QuantizedMatrix TakeRows(const QuantizedMatrix& matrix, const Intervals& rows);
// The columns must come sorted by group. Where there are multipliers, they must be whole groups.
QuantizedMatrix TakeColumns(const QuantizedMatrix& matrix, const Intervals& columns);

}  // namespace qlinear
