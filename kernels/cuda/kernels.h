// The GPU kernels as the host sees them: an address to launch, and the one argument that it takes.
#pragma once

#include <array>
#include <cstdint>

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

// The independent jobs of one launch; blockIdx.z picks one. A few travel in the kernel's argument,
// which saves a copy.
template <typename Job>
struct JobList {
  static constexpr int kInlineJobs = 16;

  const Job* in_memory = nullptr;
  std::array<Job, kInlineJobs> in_place{};
};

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

// Staging: converts input rows to operands, in a matrix's column order. Grid: (columns, rows,
// jobs).
struct StageJob {
  InputRows input;
  const int32_t* position_of_column = nullptr;  // May be null.
  uint8_t* staged = nullptr;
  float* staged_scales = nullptr;  // Null unless the input has scales.
  int columns = 0;
  int padded_columns = 0;
  Operand operand = Operand::kF16;
};
inline constexpr int kStageThreads = 128;
Kernel StageKernel();  // Takes a JobList<StageJob>.

// GEMV. Grid: (batch, panels, jobs), so that blocks that read the same weights run side by side.
struct GemvJob {
  MatrixView matrix;
  const uint8_t* staged = nullptr;
  const float* staged_scales = nullptr;
  OutputRows output;
  unsigned operand_rows = 0;
  unsigned slices = 0;  // Of the tensor-core kernel's sum: at least 1, at most the tiles.
  Activation activation = Activation::kIdentity;
};

struct GemvArguments {
  TileFormat format;
  int terms = 1;
  JobList<GemvJob> jobs;
};

// What one block of the tensor-core kernel computes.
struct BlockShape {
  int panels = 1;
  int batch_tiles = 1;  // Of kBatchTile operand rows each.

  bool operator==(const BlockShape&) const = default;
};
inline constexpr int kBatchTile = 8;
inline constexpr std::array<BlockShape, 3> kBlockShapes{{{1, 1}, {1, 2}, {2, 2}}};
inline constexpr int kMaxSlices = 32;

// A thread's register budget, which decides how many warps share a multiprocessor.
constexpr int RegistersFor(Element element, int span, BlockShape shape) {
  const bool heavy = InfoOf(element).bits > 8 || (InfoOf(element).bits > 4 && span < 64);
  if (shape.panels > 1) return heavy ? 168 : 128;
  if (shape.batch_tiles > 1) return heavy ? 128 : 80;
  return heavy ? 80 : 64;
}

// The shared memory that takes one slice's sums. Rows are padded so that lanes hit different banks.
constexpr int SumPitch(BlockShape shape) { return shape.panels * kPanelRows + 4; }
constexpr int SliceBytes(BlockShape shape) {
  return shape.batch_tiles * kBatchTile * SumPitch(shape) * 4;
}

// Takes GemvArguments. Null where the element has no exact form in this operand type.
template <Element kElement>
Kernel TensorCoreKernel(Operand operand, int span, BlockShape shape);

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
