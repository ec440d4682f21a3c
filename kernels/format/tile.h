// How a matrix lies in memory once it is loaded. The host writes this layout and kernels read it.
//
// Codes: the matrix is cut into panels of 16 rows, and each panel into tiles of 128 columns. A tile
// is 32 fragments of 64 codes, and a fragment of b-bit codes packs into exactly 2b words.
//
// Parameters: columns are ordered and padded so that every `span` of them lies in one group. A
// panel's parameters lie in records: scales, then any offsets, zero points and multipliers.
#pragma once

#include <array>
#include <cstdint>

#include "base/arithmetic.h"
#include "kernels/format/element.h"
#include "kernels/format/float_type.h"
#include "kernels/format/multipliers.h"
#include "kernels/format/packing.h"

namespace qlinear {

inline constexpr int kPanelRows = 16;
inline constexpr int kTileColumns = 128;
inline constexpr int kTileFragments = 32;

constexpr int TileWords(int bits) { return kTileFragments * FragmentWords(bits); }
constexpr int TileBytes(int bits) { return 4 * TileWords(bits); }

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

// For fields of 4 or 8 bits.
constexpr int FieldOf(const uint8_t* fields, int index, int bits) {
  return fields[index * bits / 8] >> index * bits % 8 & ((1 << bits) - 1);
}

// The tuned loop takes FP4 as NVFP4 and as MXFP4 have it.
constexpr FloatType ByteScaleType(int span) {
  return span == 16 ? FloatType::kE4M3 : FloatType::kE8M0;
}

// What a matrix's codes and multipliers are looked up in. A matrix stores as much as it needs.
struct Tables {
  // The codebook in one of the tensor cores' types.
  struct Operands {
    std::array<uint32_t, 16> terms;  // Each value, rounded, and above it what that left over.
    std::array<uint8_t, 16> low_bytes;
    std::array<uint8_t, 16> high_bytes;
  };

  std::array<float, 16> codebook;
  Operands f16;
  Operands bf16;
  std::array<float, 256> multipliers;
  float addend;
};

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
  MultiplierType multipliers = MultiplierType::kNone;
  uint8_t multiplier_span = 0;
  int record_rows = kPanelRows;
  int tiles = 0;  // Per panel.
  int span = 0;
  int records = 0;  // Per panel.

  bool operator==(const TileFormat&) const = default;

  constexpr int padded_columns() const { return tiles * kTileColumns; }

  constexpr bool has_multipliers() const { return multipliers != MultiplierType::kNone; }
  // So many columns have the same scale, once that is multiplied.
  constexpr int finest_span() const { return has_multipliers() ? multiplier_span : span; }

  // A tensor-core step takes a few columns out of each run of eight, so that is where the tuned
  // loop needs a span of under 32 to lie.
  constexpr bool interleaves_spans() const { return tuned && finest_span() < 32; }
  constexpr int Interleaved(int column) const {
    if (!interleaves_spans()) return column;
    const int few = finest_span() / 4;
    return column / 32 * 32 + column / few % 4 * 8 + column % 32 / finest_span() * few +
           column % few;
  }
  constexpr int FinestSpanAt(int position) const {
    if (!interleaves_spans()) return position / finest_span();
    return position / 32 * (32 / finest_span()) + position % 8 / (finest_span() / 4);
  }
  constexpr int SpanAt(int position) const {
    return has_multipliers() ? position / span : FinestSpanAt(position);
  }

  constexpr int slots() const { return rows_share_slot ? 1 : kPanelRows * record_spans; }
  // Bytes into a record.
  constexpr int offsets_at() const { return slots() * SizeOf(scale_type); }
  constexpr int zeros_at() const { return offsets_at() * (has_offsets ? 2 : 1); }
  constexpr int multipliers_at() const {
    const int alignment = SizeOf(scale_type);
    return (zeros_at() + CeilDiv(slots() * zero_bits, 8) + alignment - 1) & -alignment;
  }
  // Of the scales' multipliers. Those of the offsets follow, and take as many.
  constexpr int multiplier_bytes() const {
    if (!has_multipliers()) return 0;
    return kPanelRows * (kMultipliedColumns / multiplier_span) * BitsOf(multipliers) / 8;
  }
  constexpr int record_bytes() const {
    return multipliers_at() + multiplier_bytes() * (has_offsets ? 2 : 1);
  }

  constexpr int64_t RecordOffset(int row, int span_index) const {
    return (int64_t{row / record_rows} * records + span_index / record_spans) * record_bytes();
  }
  // All that two neighbouring rows need lies together, so that a GPU lane loads it at once.
  constexpr int Slot(int row, int span_index) const {
    if (rows_share_slot) return 0;
    return (row % kPanelRows / 2 * record_spans + (span_index & (record_spans - 1))) * 2 + row % 2;
  }
  // Likewise, tile by tile.
  constexpr int MultiplierSlot(int row, int finest_span_index) const {
    const int together = tuned ? kTileColumns / multiplier_span : 1;
    const int index = finest_span_index % (kMultipliedColumns / multiplier_span);
    const int pair = (index / together * kPanelRows + row % kPanelRows) / 2;
    return (pair * together + index % together) * 2 + row % 2;
  }

  constexpr int ZeroPoint(const uint8_t* record, int slot) const {
    return zero_bits == 0 ? zero : FieldOf(record + zeros_at(), slot, zero_bits);
  }
  // A scale or an offset, times its multiplier among `codes`.
  constexpr float Multiplied(float value, const uint8_t* codes, int slot,
                             const Tables* tables) const {
    const int code = FieldOf(codes, slot, BitsOf(multipliers));
    if (multipliers == MultiplierType::kLookedUp)
      return value * tables->multipliers[code] + tables->addend;
    return value * (static_cast<float>(code) - ZeroOf(multipliers));
  }
};

// A tiled matrix, in whatever memory its back end keeps it.
struct MatrixView {
  const uint8_t* codes = nullptr;
  const uint8_t* records = nullptr;
  const Tables* tables = nullptr;
  const float* bias = nullptr;  // May be null.
  int rows = 0;
  float factor = 1;
};

}  // namespace qlinear
