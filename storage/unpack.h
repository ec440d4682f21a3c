// The few ways in which checkpoints pack codes. All give one code to a byte, row-major.
//
// A stream holds field i in bits i·b … i·b+b−1 of little-endian words, lowest bit first.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/format/float_type.h"

namespace qlinear {

// Each row is a stream, of which the first `columns` fields count.
Bytes UnpackRows(std::span<const uint8_t> packed, int64_t rows, int64_t columns, int bits);

// As UnpackRows, for rows that start at the highest bit of their first byte.
Bytes UnpackRowsHighFirst(std::span<const uint8_t> packed, int64_t rows, int64_t columns, int bits);

// `packed` is a matrix of words with `rows` columns, and each of those is the stream of one row.
Bytes UnpackWordColumns(std::span<const uint8_t> packed, int64_t rows, int64_t columns, int bits);

// From [rows, columns] to [columns, rows], for items of 1, 2 or 4 bytes.
Bytes Transposed(std::span<const uint8_t> items, int64_t rows, int64_t columns);
FloatArray Transposed(const FloatArray& values, int64_t rows, int64_t columns);

// Two's complement to unsigned, with a zero point of 128.
Bytes OffsetBinary(Bytes signed_bytes);

}  // namespace qlinear
