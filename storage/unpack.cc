#include "storage/unpack.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/memory.h"

namespace qlinear {
namespace {

// Eight fields fill whole bytes, so a stream is read in such groups.
template <bool kHighFirst>
void UnpackStream(const uint8_t* from, int bits, std::span<uint8_t> to) {
  const int64_t count = std::ssize(to);
  uint8_t* out = to.data();
  int64_t done = 0;
  if (bits == 8) {
    std::copy_n(from, count, out);
    return;
  }
  if (bits == 4) {  // By far the most common, and this loop vectorizes.
    for (int64_t i = 0; i < count / 8 * 4; ++i) {
      out[2 * i + (kHighFirst ? 1 : 0)] = from[i] & 15;
      out[2 * i + (kHighFirst ? 0 : 1)] = from[i] >> 4;
    }
    done = count / 8 * 8;
  }
  for (; done < count; done += 8) {
    const int fields = static_cast<int>(std::min<int64_t>(8, count - done));
    uint64_t group = 0;
    for (int i = 0; i < CeilDiv(fields * bits, 8); ++i) {
      group |= uint64_t{from[done / 8 * bits + i]} << (kHighFirst ? 56 - 8 * i : 8 * i);
    }
    for (int i = 0; i < fields; ++i) {
      out[done + i] = group >> (kHighFirst ? 64 - (i + 1) * bits : i * bits) & ((1U << bits) - 1);
    }
  }
}

template <bool kHighFirst>
Bytes UnpackEachRow(std::span<const uint8_t> packed, int64_t rows, int64_t columns, int bits) {
  auto codes = Zeroed<Bytes>(rows * columns);
  const int64_t pitch = std::ssize(packed) / rows;
  for (int64_t row = 0; row < rows; ++row) {
    UnpackStream<kHighFirst>(&packed[row * pitch], bits,
                             std::span(codes).subspan(row * columns, columns));
  }
  return codes;
}

// From rows that are `pitch` items apart. In blocks, so that both sides stay in the cache.
template <typename Item>
void Transpose(const uint8_t* from, int64_t rows, int64_t columns, int64_t pitch, uint8_t* to) {
  constexpr int64_t kBlockRows = 8;
  constexpr int64_t kBlockColumns = 256;
  for (int64_t first_column = 0; first_column < columns; first_column += kBlockColumns) {
    const int64_t end_column = std::min(first_column + kBlockColumns, columns);
    for (int64_t first_row = 0; first_row < rows; first_row += kBlockRows) {
      const int64_t end_row = std::min(first_row + kBlockRows, rows);
      for (int64_t column = first_column; column < end_column; ++column) {
        for (int64_t row = first_row; row < end_row; ++row) {
          StoreAs<Item>(to, column * rows + row, LoadAs<Item>(from, row * pitch + column));
        }
      }
    }
  }
}

}  // namespace

Bytes UnpackRows(std::span<const uint8_t> packed, int64_t rows, int64_t columns, int bits) {
  return UnpackEachRow<false>(packed, rows, columns, bits);
}

Bytes UnpackRowsHighFirst(std::span<const uint8_t> packed, int64_t rows, int64_t columns,
                          int bits) {
  return UnpackEachRow<true>(packed, rows, columns, bits);
}

Bytes UnpackWordColumns(std::span<const uint8_t> packed, int64_t rows, int64_t columns, int bits) {
  const int64_t words = std::ssize(packed) / 4 / rows;
  // A few rows at a time, so that they are still in the cache when they are unpacked.
  constexpr int64_t kBand = 64;
  auto codes = Zeroed<Bytes>(rows * columns);
  Bytes band(std::min(kBand, rows) * words * 4);
  for (int64_t first = 0; first < rows; first += kBand) {
    const int64_t count = std::min(kBand, rows - first);
    Transpose<uint32_t>(&packed[4 * first], words, count, rows, band.data());
    for (int64_t row = 0; row < count; ++row) {
      UnpackStream<false>(&band[row * words * 4], bits,
                          std::span(codes).subspan((first + row) * columns, columns));
    }
  }
  return codes;
}

Bytes Transposed(std::span<const uint8_t> items, int64_t rows, int64_t columns) {
  auto result = Zeroed<Bytes>(items.size());
  switch (std::ssize(items) / (rows * columns)) {
    case 1: Transpose<uint8_t>(items.data(), rows, columns, columns, result.data()); break;
    case 2: Transpose<uint16_t>(items.data(), rows, columns, columns, result.data()); break;
    default: Transpose<uint32_t>(items.data(), rows, columns, columns, result.data());
  }
  return result;
}

FloatArray Transposed(const FloatArray& values, int64_t rows, int64_t columns) {
  return {values.type, Transposed(values.bytes, rows, columns)};
}

Bytes OffsetBinary(Bytes signed_bytes) {
  for (uint8_t& byte : signed_bytes) byte ^= 0x80;
  return signed_bytes;
}

}  // namespace qlinear
