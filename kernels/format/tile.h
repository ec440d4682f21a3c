// How a matrix lies in memory once it is loaded. The host writes this layout and kernels read it.
//
// Codes: the matrix is cut into panels of 16 rows, and each panel into tiles of 128 columns. A tile
// is 32 fragments of 64 codes, and a fragment of b-bit codes packs into exactly 2b words.
//
// Parameters: columns are ordered and padded so that every `span` of them lies in one group. Each
// span of each panel has a record: its scales, then any offsets, then any zero points.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/format/element.h"
#include "kernels/format/float_type.h"

namespace qlinear {

inline constexpr int kPanelRows = 16;
inline constexpr int kTileColumns = 128;
inline constexpr int kTileFragments = 32;
inline constexpr int kFragmentCodes = 64;

constexpr int FragmentWords(int bits) { return 2 * bits; }
constexpr int TileWords(int bits) { return kTileFragments * FragmentWords(bits); }
constexpr int TileBytes(int bits) { return 4 * TileWords(bits); }

// A code is split into a low and a high plane of power-of-two widths (6 = 4 + 2), so that nothing
// straddles words. Codes 2i and 2i + 1 sit at the same place in the two halves of a word, so that
// one mask extracts both.
struct Plane {
  int first_bit = 0;  // Of the code.
  int width = 0;

  constexpr int Word(int code) const { return 2 * first_bit + code / 2 * width / 16; }
  constexpr int Shift(int code) const { return code / 2 * width % 16 + code % 2 * 16; }
  constexpr uint32_t mask() const { return (1U << width) - 1; }
};

constexpr Plane LowPlane(int bits) {
  return {0, std::min<int>(16, static_cast<int>(std::bit_floor<unsigned>(bits)))};
}
// Of width 0 where the low plane holds everything.
constexpr Plane HighPlane(int bits) { return {LowPlane(bits).width, bits - LowPlane(bits).width}; }

// A fragment is what one GPU lane feeds to eight m16n8k16 steps as the A operand. A dot product
// takes its terms in any order, so each lane gets runs of eight columns: 16 bytes of the input.
struct TensorCoreOrder {
  static constexpr int Row(int fragment, int code) { return fragment / 4 * 2 + code / 2 % 2; }
  static constexpr int Column(int fragment, int code) {
    return code / 16 * 32 + fragment % 4 * 8 + code % 16 / 4 * 2 + code % 2;
  }
  // Lanes' words interleave in vectors, so that a warp's loads are contiguous.
  static constexpr int VectorWords(int bits) { return bits % 2 == 0 ? 4 : 2; }
  static constexpr int WordIndex(int bits, int fragment, int word) {
    const int vector = VectorWords(bits);
    return (word / vector * kTileFragments + fragment) * vector + word % vector;
  }
};

// A fragment is half a row. The 16 rows' words interleave, so that each SIMD lane owns a row.
struct SimdOrder {
  static constexpr int Row(int fragment, int /*code*/) { return fragment % kPanelRows; }
  static constexpr int Column(int fragment, int code) {
    return fragment / kPanelRows * kFragmentCodes + code;
  }
  static constexpr int WordIndex(int bits, int fragment, int word) {
    return (fragment / kPanelRows * FragmentWords(bits) + word) * kPanelRows +
           fragment % kPanelRows;
  }
};

// The span of per-channel parameters: wider than any row.
inline constexpr int kWholeRow = 1 << 30;

constexpr int ZeroBits(int bits) { return bits <= 4 ? 4 : 8; }

// All that a kernel knows of a matrix, but for its height. Equal formats can share a launch.
struct TileFormat {
  Element element = Element::kF16;
  FloatType scale_type = FloatType::kF16;  // Of the offsets too.
  bool scales_divide = false;
  bool has_offsets = false;
  bool tuned = false;     // The tensor-core loop can run it.
  uint8_t zero_bits = 0;  // ZeroBits(); or 0, where all zero points equal `zero`.
  uint8_t zero = 0;
  uint8_t slots = kPanelRows;    // Entries in a record: one per row, or one that its rows share.
  int record_rows = kPanelRows;  // Rows that a record covers.
  int offsets_at = 0;            // Bytes into a record.
  int zeros_at = 0;
  int record_bytes = 0;
  int record_bytes_per_tile = 0;  // For the tuned loop; 0 where one record covers the whole row.
  int tiles = 0;                  // Per panel.
  int span = 0;
  int spans = 0;  // Per panel.

  bool operator==(const TileFormat&) const = default;

  constexpr int padded_columns() const { return tiles * kTileColumns; }

  // One tensor-core step takes alternate runs of four columns out of 32, so that is where the
  // tuned loop needs a span of 16 to lie.
  constexpr bool interleaves_spans() const { return tuned && span == 16; }
  constexpr int SpanAt(int position) const {
    return interleaves_spans() ? position / 32 * 2 + position % 8 / 4 : position / span;
  }

  constexpr int64_t RecordOffset(int row, int span_index) const {
    return (int64_t{row / record_rows} * spans + span_index) * record_bytes;
  }
  constexpr int Slot(int row) const { return row & (slots - 1); }
  constexpr int ZeroPoint(const uint8_t* record, int slot) const {
    if (zero_bits == 0) return zero;
    const int bit = slot * zero_bits;
    return record[zeros_at + bit / 8] >> bit % 8 & ((1 << zero_bits) - 1);
  }
};

// A tiled matrix, in whatever memory its back end keeps it.
struct MatrixView {
  const uint8_t* codes = nullptr;
  const uint8_t* records = nullptr;
  const float* bias = nullptr;  // May be null.
  int rows = 0;
  float factor = 1;
};

}  // namespace qlinear
