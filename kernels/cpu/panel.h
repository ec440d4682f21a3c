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

inline constexpr int kMaxPanelBatch = 16;

// sums[m] = panel · input[m], for at most kMaxPanelBatch input rows of padded_columns() values.
// Both functions leave out the matrix's factor.
void MultiplyPanel(const TileFormat& format, const MatrixView& matrix, int panel,
                   const float* input, std::span<PanelColumn> sums);

// Fills all padded_columns() of `weights`.
void DecodePanel(const TileFormat& format, const MatrixView& matrix, int panel,
                 PanelColumn* weights);

std::string_view InstructionSet();

}  // namespace qlinear::cpu
