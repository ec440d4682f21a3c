// The GPU kernels as the host sees them: an address to launch, and the one argument that it takes.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/cuda/variants.h"
#include "kernels/format/tile.h"
#include "kernels/operands.h"

namespace qlinear::cuda {

using Kernel = const void*;

template <typename Argument>
Kernel AddressOf(void (*kernel)(Argument)) {
  return reinterpret_cast<Kernel>(kernel);
}

inline constexpr int kWarpSize = 32;
inline constexpr int kRunLength = 8;  // Values that a thread moves with 16-byte accesses.

// Each kilobyte of a kernel's argument costs the host half a microsecond.
inline constexpr int kMaxCarriedJobs = 16;

// The independent jobs of one launch, of which blockIdx.z picks one. They travel in the kernel's
// argument, unless they are too many or not yet known. Those come in a parcel.
template <typename Job, int kCount = kMaxCarriedJobs>
struct Jobs {
  const Job* listed = nullptr;
  // Null unless the launch is early. Once the parcel's kernel has ended: whether it gave up.
  const uint32_t* dropped = nullptr;
  bool list_may_be_underway = false;
  std::array<Job, kCount> carried;
};

// Brings a parcel from host memory, as soon as it has been written. Grid: (vectors).
struct DeliverArguments {
  static constexpr uint32_t kUnwritten = 0xffffffff;
  static constexpr uint32_t kCalledOff = 0;  // As the first word.
  static constexpr uint32_t kPatienceNanoseconds = 900'000;

  const uint8_t* from = nullptr;
  uint8_t* to = nullptr;
  unsigned vectors = 0;
  uint32_t* dropped = nullptr;
  uint32_t* dropped_on_host = nullptr;
};
inline constexpr int kDeliverThreads = 256;
inline constexpr int kVectorBytes = 16;
Kernel DeliverKernel();

// What input rows become before they meet the weights.
enum class Operand : uint8_t {
  kF16,
  kBF16,
  kSplitBF16,  // F32 as two rows, high and low: F16 would overflow, and one BF16 is too coarse.
  kF32,        // For the general kernel.
};

constexpr int TermsOf(Operand operand) { return operand == Operand::kSplitBF16 ? 2 : 1; }
constexpr FloatType TypeOf(Operand operand) {
  if (operand == Operand::kF32) return FloatType::kF32;
  return operand == Operand::kF16 ? FloatType::kF16 : FloatType::kBF16;
}

// The tensor-core kernel takes its operand rows in pairs, which alternate every 32 columns. Eight
// lanes then load one whole cache line. Where offsets have multipliers, each tile has a fifth line,
// with the sums that those apply to.
struct PairedLayout {
  int tiles = 0;
  bool has_sums = false;

  // Of 32 columns of one row: the sum of each half, and what TF32 leaves out of that.
  struct alignas(16) Sums {
    float halves[2];
    float past_tf32[2];
  };
  static constexpr int kLineBytes = 128;

  constexpr int tile_bytes() const { return (has_sums ? 5 : 4) * kLineBytes; }
  // These are in bytes.
  constexpr int64_t RowAt(int row) const {
    const int within_line = row % 2 * kLineBytes / 2;
    return int64_t{row / 2} * tiles * tile_bytes() + within_line;
  }
  constexpr int64_t ValueAt(int row, int column) const {
    return At(row, column, column % kTileColumns / 32, column % 32 * 2);
  }
  constexpr int64_t SumsAt(int row, int column) const {
    return At(row, column, 4, column % kTileColumns / 32 * int{sizeof(Sums)});
  }
  constexpr int64_t At(int row, int column, int line, int byte) const {
    const int within_pair = column / kTileColumns * tile_bytes() + line * kLineBytes + byte;
    return RowAt(row) + within_pair;
  }
};

constexpr bool NeedsSums(const TileFormat& format) {
  return format.tuned && format.has_multipliers() && format.has_offsets;
}

inline constexpr int kStageThreads = 128;
inline constexpr int kStageColumns = kStageThreads * kRunLength;  // Of one block.

// Takes an input column to its place in a matrix's column order.
struct alignas(8) ColumnMove {
  int32_t column = 0;
  int32_t position = -1;  // Negative where there is no such column.
};

// Staging: converts input rows to operands, in a matrix's column order. Grid: (columns, rows,
// jobs).
struct StageJob {
  InputRows input;
  // kStageColumns for each block, sorted by position. Null where every column stays in place.
  const ColumnMove* moves = nullptr;
  uint8_t* staged = nullptr;
  float* staged_scales = nullptr;  // Null unless the input has scales.
  int columns = 0;
  int padded_columns = 0;
  Operand operand = Operand::kF16;
  bool has_sums = false;

  constexpr void MakeEmpty() { input.count = 0; }
  constexpr PairedLayout paired() const { return {padded_columns / kTileColumns, has_sums}; }
  constexpr int64_t staged_bytes() const {
    if (operand == Operand::kF32) return int64_t{input.count} * padded_columns * 4;
    return paired().RowAt(RoundUp(input.count * TermsOf(operand), 2));
  }
};
Kernel StageKernel(size_t jobs);  // Takes Jobs<StageJob>, or only their start.

// GEMV. Grid: (batch, panels, jobs), so that blocks that read the same weights run side by side.
struct GemvJob {
  MatrixView matrix;
  const uint8_t* staged = nullptr;
  unsigned operand_rows = 0;
  unsigned slices = 0;  // Of the tensor-core kernel's sum: a power of two, at most the tiles.
  const float* staged_scales = nullptr;
  OutputRows output;
  Activation activation = Activation::kIdentity;

  constexpr void MakeEmpty() { operand_rows = 0; }
};

struct GemvArguments {
  TileFormat format;
  int terms = 1;
  Jobs<GemvJob> jobs;
};

// Takes GemvArguments. Null where the element has no exact form in this operand type.
template <Element kElement>
Kernel TensorCoreKernel(const TileFormat& format, Operand operand, Variant variant);

// The general kernel: any layout, in F32. A block computes one panel for kGeneralBatch rows.
inline constexpr int kGeneralBatch = 4;
inline constexpr int kGeneralWarps = 8;
Kernel GeneralKernel(Element element);  // Takes GemvArguments.

// Dequantize. Grid: (tiles / kDequantizeWarps, panels).
struct DequantizeArguments {
  TileFormat format;
  MatrixView matrix;
  const int32_t* column_at_position = nullptr;  // May be null.
  int columns = 0;
  int first_row = 0;
  int rows = 0;
  OutputRows output;
};
inline constexpr int kDequantizeWarps = 4;
Kernel DequantizeKernel(Element element);

// Grid: (columns, rows).
inline constexpr int kMixThreads = 256;
Kernel MixKernel();  // Takes a Mixture.

}  // namespace qlinear::cuda
