// How a matrix lies in memory once it is loaded. The host writes this layout and kernels read it.
//
// Codes: the matrix is cut into panels of 16 rows, and each panel into tiles of 128 columns. A tile
// is 32 fragments of 64 codes, and a fragment of b-bit codes packs into exactly 2b words.
//
// Parameters: columns are ordered and padded so that every `span` of them lies in one group. A
// panel's parameters lie in records: scales, then any offsets, then any zero points.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.h"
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

// Codes 2i and 2i + 1 are pair i. They sit at the same place in the two halves of a word, so that
// one mask extracts both. Each half holds as many whole codes as fit, and the last pairs are pieced
// together from the bits that are left over.
struct Piece {
  int word = 0;
  int shift = 0;      // Within either half.
  int first_bit = 0;  // Of the code.
  int width = 0;

  constexpr uint32_t mask() const { return (1U << width) - 1; }
};

constexpr int MostPieces(int bits) { return 16 % bits == 0 ? 1 : CeilDiv(bits, 16 % bits); }

// Of width 0 where the pair has fewer pieces.
[[gnu::always_inline]] constexpr Piece PieceOf(int bits, int pair, int index) {
  const int whole = 16 / bits;
  const int spare = 16 % bits;
  const int pieced_pair = pair - whole * FragmentWords(bits);
  if (whole > 0 && (spare == 0 || pieced_pair < 0)) {
    return {pair / whole, pair % whole * bits, 0, index == 0 ? bits : 0};
  }
  const int begin = pieced_pair * bits;  // Among the spare bits of all words.
  const int word = begin / spare + index;
  const int first = std::max(begin, word * spare);
  const int end = std::min(begin + bits, (word + 1) * spare);
  return {word, whole * bits + first % spare, first - begin, end - first};
}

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

// The tuned loop takes FP4 as NVFP4 and as MXFP4 have it.
constexpr FloatType ByteScaleType(int span) {
  return span == 16 ? FloatType::kE4M3 : FloatType::kE8M0;
}

// All that a kernel knows of a matrix, but for its height. Equal formats can share a launch.
struct TileFormat {
  Element element = Element::kF16;
  FloatType scale_type = FloatType::kF16;  // Of the offsets too.
  bool scales_divide = false;
  bool has_offsets = false;
  bool tuned = false;     // The tensor-core loop can run it.
  uint8_t zero_bits = 0;  // ZeroBits(); or 0, where all zero points equal `zero`.
  uint8_t zero = 0;
  // The tuned loop's records cover all the spans of a tile, and others one.
  uint8_t record_spans = 1;
  bool rows_share_slot = false;  // Else each row has its own.
  int record_rows = kPanelRows;
  int tiles = 0;  // Per panel.
  int span = 0;
  int records = 0;  // Per panel.

  bool operator==(const TileFormat&) const = default;

  constexpr int padded_columns() const { return tiles * kTileColumns; }

  // One tensor-core step takes alternate runs of four columns out of 32, so that is where the
  // tuned loop needs a span of 16 to lie.
  constexpr bool interleaves_spans() const { return tuned && span == 16; }
  constexpr int SpanAt(int position) const {
    return interleaves_spans() ? position / 32 * 2 + position % 8 / 4 : position / span;
  }

  constexpr int slots() const { return rows_share_slot ? 1 : kPanelRows * record_spans; }
  // Bytes into a record.
  constexpr int offsets_at() const { return slots() * SizeOf(scale_type); }
  constexpr int zeros_at() const { return offsets_at() * (has_offsets ? 2 : 1); }
  constexpr int record_bytes() const {
    const int alignment = SizeOf(scale_type);
    return (zeros_at() + CeilDiv(slots() * zero_bits, 8) + alignment - 1) & -alignment;
  }

  constexpr int64_t RecordOffset(int row, int span_index) const {
    return (int64_t{row / record_rows} * records + span_index / record_spans) * record_bytes();
  }
  // All that two neighbouring rows need lies together, so that a GPU lane loads it at once.
  constexpr int Slot(int row, int span_index) const {
    if (rows_share_slot) return 0;
    return (row % kPanelRows / 2 * record_spans + (span_index & (record_spans - 1))) * 2 + row % 2;
  }
  constexpr int ZeroPoint(const uint8_t* record, int slot) const {
    if (zero_bits == 0) return zero;
    const int bit = slot * zero_bits;
    return record[zeros_at() + bit / 8] >> bit % 8 & ((1 << zero_bits) - 1);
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
