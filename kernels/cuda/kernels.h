// The GPU kernels as the host sees them: an address to launch, and the one argument that it takes.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "kernels/cuda/gemm/variants.h"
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

// Copies host memory to the device. The copy engines refuse memory that was pinned in pieces.
// Grid: (words).
struct UploadArguments {
  using Word = uint64_t;  // Input rows and arenas hold whole ones.

  const Word* from = nullptr;
  Word* to = nullptr;
  unsigned words = 0;
};
Kernel UploadKernel();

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

// Where the tensor-core kernels find their operand rows. A tile of a row has four lines of 32
// columns. Where offsets have multipliers it has a fifth, with the sums that those apply to. Each
// of four lanes takes four words of a line.
struct StagedLayout {
  static constexpr int kLineBytes = 64;
  static constexpr int kValueWords = 16;              // That a lane takes, ahead of the sums.
  static constexpr int kWordBytes = kBatchTile * 16;  // Of one word of all a warp's lanes.

  int tiles = 0;
  bool has_sums = false;
  bool for_gemm = false;
  int rows = 0;

  constexpr int lines() const { return has_sums ? 5 : 4; }
  constexpr int batch_tile_bytes() const { return kBatchTile * lines() * kLineBytes; }
  constexpr int64_t bytes() const {
    return int64_t{RoundUp(rows, for_gemm ? kBatchTile : 2)} * tiles * lines() * kLineBytes;
  }

  constexpr int64_t ValueAt(int row, int column) const {
    return At(row, column / kTileColumns, column % kTileColumns / 32, column % 32 * 2);
  }
  // The sum of the 16 columns that this one is among, or what TF32 leaves out of that.
  constexpr int64_t SumAt(int row, int column, bool past_tf32) const {
    const int word = (past_tf32 ? 2 : 0) + column / 16 % 2;
    return At(row, column / kTileColumns, 4, column % kTileColumns / 32 * 16 + word * 4);
  }

  constexpr int64_t At(int row, int tile, int line, int byte) const {
    // The GEMV's rows alternate in pairs, so that eight lanes load one whole cache line.
    if (!for_gemm) {
      const int within_pair = ((tile * lines() + line) * 2 + row % 2) * kLineBytes + byte;
      return int64_t{row / 2} * tiles * lines() * 2 * kLineBytes + within_pair;
    }
    // The GEMM copies a tile of many rows in one piece, which is then just as wgmma reads it.
    const int word = line * 4 + byte % 16 / 4;
    const int within = word * kWordBytes + row % kBatchTile * 16 + byte / 16 * 4 + byte % 4;
    return (int64_t{tile} * CeilDiv(rows, kBatchTile) + row / kBatchTile) * batch_tile_bytes() +
           within;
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
  bool for_gemm = false;

  constexpr void MakeEmpty() { input.count = 0; }
  constexpr StagedLayout layout() const {
    return {padded_columns / kTileColumns, has_sums, for_gemm, input.count * TermsOf(operand)};
  }
  constexpr int64_t staged_bytes() const {
    if (operand == Operand::kF32) return int64_t{input.count} * padded_columns * 4;
    return layout().bytes();
  }
};
// Takes Jobs<StageJob>, or only their start.
Kernel StageKernel(size_t jobs, bool any_for_gemm);

// GEMV and GEMM. Grid: (batch, panels, jobs), so that blocks that read the same weights run side by
// side.
struct ProductJob {
  MatrixView matrix;
  const uint8_t* staged = nullptr;
  unsigned operand_rows = 0;
  unsigned slices = 0;  // Of the tensor-core kernels' sum: a power of two, at most the tiles.
  const float* staged_scales = nullptr;
  OutputRows output;
  Activation activation = Activation::kIdentity;

  constexpr void MakeEmpty() { operand_rows = 0; }
};

// Those that have work.
constexpr int64_t CountBlocks(std::span<const ProductJob> jobs, BlockShape shape) {
  int64_t blocks = 0;
  for (const ProductJob& job : jobs) {
    blocks += int64_t{CeilDiv(job.matrix.rows, shape.panels * kPanelRows)} *
              CeilDiv(job.operand_rows, shape.batch_tiles * kBatchTile);
  }
  return blocks;
}

struct ProductArguments {
  TileFormat format;
  int terms = 1;
  Jobs<ProductJob> jobs;
};

// Both take ProductArguments. Null where the element has no exact form in this operand type.
template <Element kElement>
struct TensorCoreKernels {
  static Kernel Gemv(const TileFormat& format, Operand operand, Variant variant);
  static Kernel Gemm(const TileFormat& format, Operand operand, GemmVariant variant);
};

// The general kernel: any layout, in F32. A block computes one panel for kGeneralBatch rows.
inline constexpr int kGeneralBatch = 4;
inline constexpr int kGeneralWarps = 8;
Kernel GeneralKernel(Element element);  // Takes ProductArguments.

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
