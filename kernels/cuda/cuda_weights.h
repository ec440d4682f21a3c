#pragma once

#include <cstdint>

#include "kernels/backend.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/runtime.h"

namespace qlinear::cuda {

// A matrix in device memory, and the kernel arguments that refer to it.
class CudaWeights final : public Weights {
 public:
  CudaWeights(const MatrixLayout& layout, DeviceMemory block, const Device& device);

  // Leaves the addresses of the staged rows to the caller.
  StageJob StageJobFor(const InputRows& input, bool for_gemm) const;
  ProductJob ProductJobFor(const StageJob& stage, const OutputRows& output,
                           Activation activation) const;

  DequantizeArguments DequantizeArgumentsFor(int first_row, int rows, FloatType type,
                                             uint8_t* output) const;

 private:
  DeviceMemory block_;
  MatrixView view_;
  unsigned slices_;
  DeviceMemory moves_;
  DeviceMemory column_at_position_;
};

}  // namespace qlinear::cuda
