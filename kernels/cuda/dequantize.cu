#include "kernels/cuda/weight_runs.cuh"

namespace qlinear::cuda {
namespace {

// Block: (kWarpSize, kDequantizeWarps). Each warp writes one tile.
template <Element kElement>
__global__ void __launch_bounds__(kDequantizeWarps* kWarpSize)
    Dequantize(const __grid_constant__ DequantizeArguments arguments) {
  const int tile = static_cast<int>(blockIdx.x * kDequantizeWarps + threadIdx.y);
  if (tile >= arguments.format.tiles) return;
  const int panel = arguments.first_row / kPanelRows + static_cast<int>(blockIdx.y);
  const int lane_row = panel * kPanelRows + TensorCoreOrder::Row(static_cast<int>(threadIdx.x), 0);
  const OutputRows& output = arguments.output;
  const int32_t* column_at = arguments.column_at_position;
  const bool whole_runs = column_at == nullptr && arguments.columns % kRunLength == 0;

  const auto write = [&](int half, int position, Run& run) {
    const int row = lane_row + half - arguments.first_row;
    if (row < 0 || row >= arguments.rows) return;
#pragma unroll
    for (float& value : run) value *= arguments.matrix.factor;
    if (whole_runs) {
      if (position < arguments.columns) StoreRun(output.type, output.At(row, position), run);
      return;
    }
#pragma unroll
    for (int i = 0; i < kRunLength; ++i) {
      const int column = column_at == nullptr ? position + i : column_at[position + i];
      if (column < arguments.columns) Store(output.type, output.At(row, column), run[i]);
    }
  };
  ForEachRun<kElement>(arguments.format, arguments.matrix, panel, tile, write);
}

}  // namespace

Kernel DequantizeKernel(Element element) {
  return VisitElement(element, [](auto constant) { return AddressOf(Dequantize<constant()>); });
}

}  // namespace qlinear::cuda
