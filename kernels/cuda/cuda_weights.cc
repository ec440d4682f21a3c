#include "kernels/cuda/cuda_weights.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "kernels/cuda/launch_plan.h"

namespace qlinear::cuda {
namespace {

// Null for an empty table.
template <typename T>
DeviceMemory UploadTable(const std::vector<T>& table) {
  if (table.empty()) return nullptr;
  return AllocateOnDevice(std::ssize(table) * sizeof(T), table.data());
}

// For StageJob::moves.
std::vector<ColumnMove> ListMoves(std::span<const int32_t> position_of_column) {
  std::vector<ColumnMove> moves(RoundUp<size_t>(position_of_column.size(), kStageColumns));
  for (int column = 0; column < std::ssize(position_of_column); ++column) {
    moves[column] = {column, position_of_column[column]};
  }
  for (auto block = moves.begin(); block != moves.end(); block += kStageColumns) {
    std::ranges::sort(block, block + kStageColumns, {}, &ColumnMove::position);
  }
  return moves;
}

}  // namespace

CudaWeights::CudaWeights(const MatrixLayout& layout, DeviceMemory block, const Device& device)
    : Weights(layout),
      block_(std::move(block)),
      view_(layout.ViewAt(block_.get())),
      slices_(ChooseSlices(layout.format, layout.rows, device.multiprocessors)),
      moves_(UploadTable(ListMoves(layout.position_of_column))),
      column_at_position_(UploadTable(layout.ColumnAtPosition())) {
  LoadKernels(layout.format, device);
}

StageJob CudaWeights::StageJobFor(const InputRows& input, bool for_gemm) const {
  const Operand operand = ChooseOperand(layout().format, input.type);
  return {.input = input,
          .moves = reinterpret_cast<const ColumnMove*>(moves_.get()),
          .columns = layout().columns,
          .padded_columns = layout().format.padded_columns(),
          .operand = operand,
          .has_sums = NeedsSums(layout().format),
          .for_gemm = for_gemm && operand != Operand::kF32};
}

ProductJob CudaWeights::ProductJobFor(const StageJob& stage, const OutputRows& output,
                                      Activation activation) const {
  return {.matrix = view_,
          .staged = stage.staged,
          .operand_rows = static_cast<unsigned>(stage.input.count * TermsOf(stage.operand)),
          .slices = slices_,
          .staged_scales = stage.staged_scales,
          .output = output,
          .activation = activation};
}

DequantizeArguments CudaWeights::DequantizeArgumentsFor(int first_row, int rows, FloatType type,
                                                        uint8_t* output) const {
  return {.format = layout().format,
          .matrix = view_,
          .column_at_position = reinterpret_cast<const int32_t*>(column_at_position_.get()),
          .columns = layout().columns,
          .first_row = first_row,
          .rows = rows,
          .output = {output, layout().columns, type}};
}

}  // namespace qlinear::cuda
