// Activation functions, compiled for both the host and the GPU.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#ifdef __CUDACC__
#define QLINEAR_HOST_DEVICE __host__ __device__
#else
#define QLINEAR_HOST_DEVICE
#endif

namespace qlinear {

enum class Activation : uint8_t { kIdentity, kRelu, kGelu, kGeluTanh, kSilu };

// x · sigmoid(z)
QLINEAR_HOST_DEVICE inline float TimesSigmoid(float x, float z) { return x / (1 + expf(-z)); }

// The GELUs avoid 1 + erf and 1 + tanh, which cancel for negative x. NaN stays NaN.
QLINEAR_HOST_DEVICE inline float Activate(Activation activation, float x) {
  constexpr float kRootHalf = std::numbers::sqrt2_v<float> / 2;
  constexpr float kRootTwoOverPi = std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  switch (activation) {
    case Activation::kIdentity: break;
    case Activation::kRelu: return x < 0 ? 0 : x;
    case Activation::kGelu: return 0.5F * x * erfcf(-x * kRootHalf);
    case Activation::kGeluTanh:
      return TimesSigmoid(x, 2 * kRootTwoOverPi * x * (1 + 0.044715F * x * x));
    case Activation::kSilu: return TimesSigmoid(x, x);
  }
  return x;
}

// How a gated MLP joins its gate and up projections.
struct GateFormula {
  Activation activation = Activation::kIdentity;
  // If positive, the formula is gpt-oss's clamped SwiGLU, and `activation` is unused.
  float clamp = 0;
  float alpha = 0;

  bool operator==(const GateFormula&) const = default;

  QLINEAR_HOST_DEVICE float operator()(float gate, float up) const {
    if (clamp <= 0) return Activate(activation, gate) * up;
    // Comparisons, where fminf would swallow a NaN.
    if (gate > clamp) gate = clamp;
    if (fabsf(up) > clamp) up = copysignf(clamp, up);
    return TimesSigmoid(gate, alpha * gate) * (up + 1);
  }
};

}  // namespace qlinear
