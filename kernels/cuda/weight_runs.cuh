// Weights as F32 numbers, for any layout. The general kernel and Dequantize are built on this.
#pragma once

#include "kernels/cuda/fragment.cuh"

namespace qlinear::cuda {

struct GroupParameters {
  float scale;
  float zero;
  float offset;

  __device__ float Apply(float value) const { return fmaf(value - zero, scale, offset); }
};

// Out of line, because its callers are unrolled 64 times.
__device__ __noinline__ inline GroupParameters LoadParameters(const TileFormat& format,
                                                              const MatrixView& matrix, int row,
                                                              int position) {
  const int span = format.SpanAt(position);
  const uint8_t* record = matrix.records + format.RecordOffset(row, span);
  const int slot = format.Slot(row, span);
  const float scale = Load(format.scale_type, record, slot);
  GroupParameters group{
      format.scales_divide ? 1 / scale : scale, static_cast<float>(format.ZeroPoint(record, slot)),
      format.has_offsets ? Load(format.scale_type, record + format.offsets_at(), slot) : 0};
  if (!format.has_multipliers()) return group;

  const uint8_t* codes = record + format.multipliers_at();
  const int index = format.MultiplierSlot(row, format.FinestSpanAt(position));
  group.scale = format.Multiplied(group.scale, codes, index, matrix.tables);
  if (format.has_offsets) {
    group.offset =
        format.Multiplied(group.offset, codes + format.multiplier_bytes(), index, matrix.tables);
  }
  return group;
}

// Calls `visit(half, position, run)` for each run of this lane's weights in a tile: `half` says
// which of the lane's two rows it is in. The matrix's factor is left to the caller.
template <Element kElement, typename Visitor>
__device__ void ForEachRun(const TileFormat& format, const MatrixView& matrix, int panel, int tile,
                           Visitor visit) {
  using Order = TensorCoreOrder;
  const int lane = static_cast<int>(threadIdx.x);
  Fragment<kElement> fragment;
  fragment.Load(matrix.codes + lane * Fragment<kElement>::kLaneStride +
                (int64_t{panel} * format.tiles + tile) * TileBytes(InfoOf(kElement).bits));
  const bool one_group_per_tile = format.finest_span() % kTileColumns == 0;
  const bool one_group_per_run =
      format.finest_span() % kRunLength == 0 && !format.interleaves_spans();

#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = min(panel * kPanelRows + Order::Row(lane, 2 * half), matrix.rows - 1);
    GroupParameters group{};
#pragma unroll
    for (int code = 0; code < kFragmentCodes; code += 2 * kRunLength) {
      const int position = tile * kTileColumns + Order::Column(lane, code);
      Run run;
#pragma unroll
      for (int i = 0; i < kRunLength; i += 2) {
        const float2 values = fragment.Values(code / 2 + i + half, matrix.tables);
        run[i] = values.x;
        run[i + 1] = values.y;
      }
      if (one_group_per_run) {
        if (code == 0 || !one_group_per_tile) {
          group = LoadParameters(format, matrix, row, position);
        }
#pragma unroll
        for (float& value : run) value = group.Apply(value);
      } else {
#pragma unroll
        for (int i = 0; i < kRunLength; ++i) {
          run[i] = LoadParameters(format, matrix, row, position + i).Apply(run[i]);
        }
      }
      visit(half, position, run);
    }
  }
}

}  // namespace qlinear::cuda
