#include "kernels/cuda/cuda_weights.h"

#include <span>
#include <utility>

#include "kernels/cuda/launch_plan.h"

namespace qlinear::cuda {
namespace {

DeviceMemory UploadIndices(std::span<const int32_t> indices) {
  if (indices.empty()) return nullptr;
  return AllocateOnDevice(static_cast<int64_t>(indices.size_bytes()), indices.data());
}

const int32_t* AsIndices(const DeviceMemory& memory) {
  return reinterpret_cast<const int32_t*>(memory.get());
}

}  // namespace

Device Device::Describe(int index) {
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    Check(cudaDeviceGetAttribute(&value, which, index), fmt::format("open device {}", index));
    return value;
  };
  const int major = attribute(cudaDevAttrComputeCapabilityMajor);
  if (major < 8) {
    Fail(Code::kFailedPrecondition, "GPU {} has compute capability {}.{}, and 8.0 is needed", index,
         major, attribute(cudaDevAttrComputeCapabilityMinor));
  }
  return {index, attribute(cudaDevAttrMultiProcessorCount), major >= 9};
}

void Device::MakeCurrent() const { Check(cudaSetDevice(index), "select the device"); }

CudaWeights::CudaWeights(const MatrixLayout& layout, DeviceMemory block, const Device& device)
    : Weights(layout),
      block_(std::move(block)),
      view_(layout.ViewAt(block_.get())),
      slices_(ChooseSlices(layout.format, layout.rows, device.multiprocessors)),
      position_of_column_(UploadIndices(layout.position_of_column)),
      column_at_position_(UploadIndices(layout.ColumnAtPosition())) {
  LoadKernels(layout.format);
}

StageJob CudaWeights::StageJobFor(const InputRows& input) const {
  return {.input = input,
          .position_of_column = AsIndices(position_of_column_),
          .columns = layout().columns,
          .padded_columns = layout().format.padded_columns(),
          .operand = ChooseOperand(layout().format, input.type)};
}

GemvJob CudaWeights::GemvJobFor(const StageJob& stage, const OutputRows& output,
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
          .column_at_position = AsIndices(column_at_position_),
          .columns = layout().columns,
          .first_row = first_row,
          .rows = rows,
          .output = {output, layout().columns, type}};
}

}  // namespace qlinear::cuda
