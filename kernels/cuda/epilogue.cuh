#pragma once

#include "kernels/cuda/floats.cuh"
#include "kernels/cuda/kernels.h"

namespace qlinear::cuda {

// Keeps the end of the kernel short: every miss in the instruction cache there adds to its time.
__device__ __noinline__ inline float ActivateOutOfLine(Activation activation, float value) {
  return Activate(activation, value);
}

// What all of a job's epilogues have in common.
struct alignas(8) Finish {
  Finish() = default;
  __device__ explicit Finish(const ProductJob& job)
      : factor(job.matrix.factor), activation(job.activation), type(job.output.type) {}

  __device__ float operator()(float sum, float input_scale, float bias) const {
    const float value = fmaf(__fmul_rn(sum, input_scale), factor, bias);
    return activation == Activation::kIdentity ? value : ActivateOutOfLine(activation, value);
  }

  float factor;
  Activation activation;
  FloatType type;
};

// Turns one sum into an output. Made before the main loop, it does its loads and its arithmetic
// while the first weights are on their way.
class alignas(16) Epilogue {
 public:
  Epilogue() = default;

  __device__ Epilogue(const ProductJob& job, int batch_row, int row)
      : address_(nullptr), bias_(0), input_scale_(1) {
    if (row >= job.matrix.rows) return;
    address_ = job.output.At(batch_row, row);
    if (job.matrix.bias != nullptr) bias_ = __ldg(job.matrix.bias + row);
    if (job.staged_scales != nullptr) input_scale_ = __ldca(job.staged_scales + batch_row);
  }

  __device__ void Write(const Finish& finish, float sum) const {
    const float value = finish(sum, input_scale_, bias_);
    if (address_ == nullptr) return;
    __builtin_assume(__isGlobal(address_));
    Store(finish.type, address_, value);
  }

 private:
  uint8_t* address_;
  float bias_;
  float input_scale_;
};

}  // namespace qlinear::cuda
