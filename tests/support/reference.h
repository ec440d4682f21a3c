// The float64 arithmetic that results are checked against. It shares no code with the product.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "kernels/format/activation.h"
#include "kernels/format/quantized_matrix.h"

namespace qlinear::test {

using Values = std::vector<double>;

// Sign, exponent and mantissa, with subnormals and without infinities.
double MinifloatValue(uint32_t code, int exponent_bits, int mantissa_bits);
double CodeValue(Element element, uint32_t code);
bool IsFiniteCode(Element element, uint32_t code);
Values ReadValues(FloatType type, std::string_view bytes);
Values ReadValues(const FloatArray& array);

// Row-major [N, K].
Values WeightsOf(const QuantizedMatrix& matrix);

double Activated(Activation activation, double x);
// activation(x · Wᵀ + bias), for rows of `columns` values. The bias may be empty.
Values Linear(const Values& x, const Values& weights, int64_t columns,
              const std::vector<float>& bias = {}, Activation activation = Activation::kIdentity);

// ‖actual − expected‖ / ‖expected‖. Infinite if the sizes differ.
double RelativeError(const Values& actual, const Values& expected);
// The largest difference, over the largest expected value.
double LargestError(const Values& actual, const Values& expected);

}  // namespace qlinear::test
