// The variants that the GEMM is compiled in, and what each takes of the device.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/cuda/variants.h"

namespace qlinear::cuda {

// A block has a warp for each panel, and then the threads that copy.
inline constexpr int kGemmPanels = 8;
inline constexpr int kGemmCopiers = 128;
inline constexpr int kGemmWarps = kGemmPanels + kGemmCopiers / 32;
inline constexpr int kGemmRows = kGemmPanels * kPanelRows;

struct GemmVariant {
  int width = 0;            // A block's operand rows.
  bool for_hopper = false;  // With wgmma, bulk copies and clusters.

  bool operator==(const GemmVariant&) const = default;

  constexpr int blocks_per_multiprocessor() const { return for_hopper && width <= 32 ? 2 : 1; }
  // With what a block takes besides, as much as Hopper has, and the smallest of the other GPUs.
  constexpr int most_shared_bytes() const {
    return ((for_hopper ? 228 : 100) / blocks_per_multiprocessor() - 2) * 1024;
  }
};
inline constexpr std::array<GemmVariant, 4> kGemmVariants{
    {{32, false}, {32, true}, {64, true}, {128, true}}};

// Many rows share the work on a record, so only the commonest kinds have kernels of their own.
constexpr bool HasGemm(Element element, int span, Records records) {
  using enum Records;
  const bool is_common = element == Element::kU4 && span == kTileColumns;
  return records == kTwoLevel || records == kAny ||
         (is_common && (records == kScales16 || records == kScales16AndZeros));
}

constexpr Records GemmRecords(const TileFormat& format) {
  const Records records = KernelRecords(format);
  return HasGemm(format.element, KernelSpan(format), records) ? records : Records::kAny;
}

// A block's shared memory: the totals as [operand row][matrix row], and then a ring of stages. A
// stage holds one tile of the input, each panel's codes, two barriers, and each panel's record.
// Barriers at a stage's end would be reached by a negative offset, which racecheck misreads.
struct GemmMemory {
  static constexpr int kMostStages = 8;
  static constexpr int kBarrierBytes = 16;
  static constexpr int kMostRecordBytes = 640;
  static constexpr int kTotalsPitch = kGemmRows + 4;  // So that lanes hit different banks.

  constexpr GemmMemory(const TileFormat& format, int batch_tile_bytes, GemmVariant variant)
      : ring_at(variant.width * kTotalsPitch * 4),
        codes_at(variant.width / kBatchTile * batch_tile_bytes),
        barriers_at(codes_at + kGemmPanels * TileBytes(InfoOf(format.element).bits)),
        records_at(barriers_at + kBarrierBytes),
        record_pitch(RoundUp(format.record_bytes(), 16)),
        stage_bytes(RoundUp(records_at + kGemmPanels * record_pitch, 128)),
        stages(std::min((variant.most_shared_bytes() - ring_at) / stage_bytes, int{kMostStages})) {}

  constexpr int bytes() const { return ring_at + stages * stage_bytes; }

  int ring_at;
  int codes_at;  // These three are within a stage.
  int barriers_at;
  int records_at;
  int record_pitch;
  int stage_bytes;
  int stages;
};

}  // namespace qlinear::cuda
