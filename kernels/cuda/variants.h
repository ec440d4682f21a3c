// The variants that the tensor-core kernels are compiled in, and what each takes of the device.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "kernels/format/tile.h"

namespace qlinear::cuda {

// What one block of the GEMV computes.
struct BlockShape {
  int panels = 1;
  int batch_tiles = 1;  // Of kBatchTile operand rows each.

  bool operator==(const BlockShape&) const = default;
};
inline constexpr int kBatchTile = 8;
inline constexpr std::array<BlockShape, 3> kBlockShapes{{{1, 1}, {1, 2}, {2, 2}}};

// Of operands. With more, it would read its weights again.
inline constexpr int kMostGemvRows = 2 * kBatchTile;

struct Variant {
  BlockShape shape;
  // Its jobs may be listed or dropped. That costs 1 to 4%, so the others do without.
  bool follows_parcel = false;

  bool operator==(const Variant&) const = default;
};
inline constexpr std::array<Variant, 4> kVariants{
    {{kBlockShapes[0]}, {kBlockShapes[1]}, {kBlockShapes[2]}, {kBlockShapes[0], true}}};

// The order of addition, which every kernel keeps. A layer's tiles are dealt into slices, and
// neighbouring slices make a bundle. A slice adds its tiles in turn, a bundle its slices, and the
// result its bundles. The GEMV shares slices out among warps, and the GEMM bundles among blocks.
inline constexpr int kMaxSlices = 32;
inline constexpr int kBundleSlices = 4;

constexpr unsigned CountBundles(unsigned slices) { return CeilDiv(slices, kBundleSlices); }

// What a kernel knows of its records when it is compiled. Working their layout out as it runs costs
// a narrow span more than its weights do, but each kind costs build time.
enum class Records : uint8_t {
  kTwoLevel,  // As TunedTwoLevelKind has it.
  kScales16,
  kScales16AndZeros,
  kScalesAndOffsets16,
  kScales32,
  kAny,  // Of one level.
};

// Whether real checkpoints have this kind often enough for a kernel of its own.
constexpr bool HasKernel(Element element, int span, Records records) {
  using enum Element;
  if (records == Records::kTwoLevel) return TunedTwoLevelKind(element, span).span != 0;
  if ((InfoOf(element).tuned_spans & span) == 0) return false;
  const bool is_common = element == kU4 || element == kU8;
  switch (records) {
    case Records::kScales16:
      if (span == 32 && (element == kU5 || element == kCodebook4)) return true;
      [[fallthrough]];
    case Records::kScales16AndZeros: return is_common || (element < kU4 && span == kTileColumns);
    case Records::kScalesAndOffsets16:  // MLX, Q4_1 and Q5_1.
      return span == 64 ? InfoOf(element).is_integer()
                        : span == 32 && (element == kU4 || element == kU5);
    case Records::kScales32: return is_common && span == kTileColumns;
    default: return true;
  }
}

// Replaces what a kind of one level fixes by constants. A format is of the kind if that changes
// nothing.
constexpr TileFormat Assuming(Records records, TileFormat format) {
  if (records == Records::kAny) return format;
  const FloatType narrow =
      format.scale_type == FloatType::kF16 ? FloatType::kF16 : FloatType::kBF16;
  format.scale_type = records == Records::kScales32 ? FloatType::kF32 : narrow;
  format.scales_divide = false;
  format.has_offsets = records == Records::kScalesAndOffsets16;
  format.zero_bits =
      records == Records::kScales16AndZeros ? ZeroBits(InfoOf(format.element).bits) : 0;
  return format;
}

constexpr int KernelSpan(const TileFormat& format) {
  return std::min(format.finest_span(), kTileColumns);
}

// The first kind that fits and has a kernel. kAny always does.
constexpr Records KernelRecords(const TileFormat& format) {
  if (format.has_multipliers()) return Records::kTwoLevel;
  auto records = Records::kScales16;
  while (records != Records::kAny && (!HasKernel(format.element, KernelSpan(format), records) ||
                                      Assuming(records, format) != format)) {
    records = static_cast<Records>(static_cast<int>(records) + 1);
  }
  return records;
}

// A thread's register budget, which decides how many warps share a multiprocessor.
constexpr int RegistersFor(Element element, int span, Records records, BlockShape shape) {
  const ElementInfo info = InfoOf(element);
  const bool heavy = info.bits > 8 || (info.is_integer() && span < 64 && records == Records::kAny);
  if (shape.panels > 1) return heavy ? 168 : 128;
  if (shape.batch_tiles > 1) return heavy ? 128 : 80;
  return heavy ? 80 : 64;
}

// The shared memory that takes one slice's sums. Rows are padded so that lanes hit different banks.
constexpr int SumPitch(BlockShape shape) { return shape.panels * kPanelRows + 4; }
constexpr int SliceBytes(BlockShape shape) {
  return shape.batch_tiles * kBatchTile * SumPitch(shape) * 4;
}

}  // namespace qlinear::cuda
