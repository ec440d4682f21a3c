#pragma once

#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/kernels.h"

namespace qlinear::cuda {

// Keeps the end of the kernel short: every miss in the instruction cache there adds to its time.
__device__ __noinline__ inline float ActivateOutOfLine(Activation activation, float value) {
  return Activate(activation, value);
}

// Turns the sums of one matrix row into outputs. Make it before the main loop, which then hides the
// latency of its load.
class Epilogue {
 public:
  __device__ Epilogue(const GemvJob& job, int row)
      : job_(job),
        row_(row),
        bias_(job.matrix.bias == nullptr ? 0
                                         : __ldg(job.matrix.bias + min(row, job.matrix.rows - 1))) {
  }

  __device__ void Write(int batch_row, float sum) const {
    if (row_ >= job_.matrix.rows) return;
    if (job_.staged_scales != nullptr) sum = __fmul_rn(sum, job_.staged_scales[batch_row]);
    float value = fmaf(sum, job_.matrix.factor, bias_);
    if (job_.activation != Activation::kIdentity) value = ActivateOutOfLine(job_.activation, value);
    Store(job_.output.type, job_.output.At(batch_row, row_), value);
  }

 private:
  const GemvJob& job_;
  int row_;
  float bias_;
};

}  // namespace qlinear::cuda
