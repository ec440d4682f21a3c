// The CPU's SIMD kernels, picked for the processor at run time. Each handles one panel of a matrix
// in SimdOrder, with a lane for each row.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "kernels/format/tile.h"

namespace qlinear::cpu {

// One value for each row of a panel.
using PanelColumn = std::array<float, kPanelRows>;

// The columns whose products are added up before a scale meets them.
inline constexpr int kRunColumns = 16;

// An input row, in the matrix's column order and with its padding.
struct StagedRow {
  const float* values = nullptr;
  const float* run_sums = nullptr;  // Read only if the format has offsets.
};

// sums[m] = panel · input[m]. Both functions leave out the matrix's factor.
void MultiplyPanel(const TileFormat& format, const MatrixView& matrix, int panel,
                   std::span<const StagedRow> input, PanelColumn* sums);

// Fills all padded_columns() of `weights`.
void DecodePanel(const TileFormat& format, const MatrixView& matrix, int panel,
                 PanelColumn* weights);

std::string_view InstructionSet();

}  // namespace qlinear::cpu
