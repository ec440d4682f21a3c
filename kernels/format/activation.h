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

enum class Activation : uint8_t { kIdentity, kRelu, kGelu, kGeluTanh, kSilu, kQuickGelu, kRelu2 };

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
    case Activation::kQuickGelu: return TimesSigmoid(x, 1.702F * x);
    case Activation::kRelu2: return x < 0 ? 0 : x * x;
  }
  return x;
}

// Each kind but the first also keeps `up` between −limit and limit.
enum class ClampKind : uint8_t {
  kNone,
  kBeforeActivation,  // activation(min(gate, limit)) · up
  kAfterActivation,   // min(activation(gate), limit) · up
  kSwiglu,            // gpt-oss's: g · sigmoid(alpha · g) · (up + 1), with g = min(gate, limit)
};

struct Clamp {
  ClampKind kind = ClampKind::kNone;
  float limit = 0;
  float alpha = 0;

  bool operator==(const Clamp&) const = default;
};

// How a gated MLP joins its gate and up projections.
struct GateFormula {
  Activation activation = Activation::kIdentity;
  Clamp clamp;

  bool operator==(const GateFormula&) const = default;

  QLINEAR_HOST_DEVICE float operator()(float gate, float up) const {
    const auto [kind, limit, alpha] = clamp;
    // Comparisons, where fminf would swallow a NaN.
    if (kind != ClampKind::kNone && fabsf(up) > limit) up = copysignf(limit, up);
    if ((kind == ClampKind::kBeforeActivation || kind == ClampKind::kSwiglu) && gate > limit)
      gate = limit;
    if (kind == ClampKind::kSwiglu) return TimesSigmoid(gate, alpha * gate) * (up + 1);
    gate = Activate(activation, gate);
    return (kind == ClampKind::kAfterActivation && gate > limit ? limit : gate) * up;
  }
};

}  // namespace qlinear
