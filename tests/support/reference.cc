#include "tests/support/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

namespace qlinear::test {
namespace {

uint32_t CodeAt(const void* codes, int64_t index, int bytes) {
  uint32_t code = 0;
  std::memcpy(&code, static_cast<const char*>(codes) + index * bytes, bytes);
  return code;
}

double FloatValue(FloatType type, uint32_t code) {
  if (type == FloatType::kE8M0) return std::ldexp(1.0, static_cast<int>(code) - 127);
  const Element element = type == FloatType::kF16    ? Element::kF16
                          : type == FloatType::kBF16 ? Element::kBF16
                          : type == FloatType::kF32  ? Element::kF32
                                                     : Element::kE4M3;
  const double value = CodeValue(element, code);
  if (IsFiniteCode(element, code)) return value;
  int exponent = 0;
  const bool has_no_mantissa = std::abs(std::frexp(value, &exponent)) == 0.5;
  return has_no_mantissa ? value * INFINITY : NAN;
}

double Multiplied(double value, const Multipliers& multipliers, const Bytes& codes,
                  int64_t weight) {
  if (codes.empty()) return value;
  const int code = codes[weight / multipliers.span];
  switch (multipliers.type) {
    case MultiplierType::kByte: return value * (code - 128);
    case MultiplierType::kNibble: return value * code;
    case MultiplierType::kCenteredNibble: return value * (code - 7.5);
    default: return value * multipliers.table[code] + multipliers.addend;
  }
}

}  // namespace

double MinifloatValue(uint32_t code, int exponent_bits, int mantissa_bits) {
  const double fraction = std::ldexp(code % (1U << mantissa_bits), -mantissa_bits);
  const auto exponent = static_cast<int>((code >> mantissa_bits) % (1U << exponent_bits));
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const double size =
      exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
  return code >> (exponent_bits + mantissa_bits) == 0 ? size : -size;
}

double CodeValue(Element element, uint32_t code) {
  switch (element) {
    case Element::kE2M1: return MinifloatValue(code, 2, 1);
    case Element::kE2M2: return MinifloatValue(code, 2, 2);
    case Element::kE2M3: return MinifloatValue(code, 2, 3);
    case Element::kE3M2: return MinifloatValue(code, 3, 2);
    case Element::kE4M3: return MinifloatValue(code, 4, 3);
    case Element::kF16: return MinifloatValue(code, 5, 10);
    case Element::kBF16: return MinifloatValue(code, 8, 7);
    case Element::kF32: return MinifloatValue(code, 8, 23);
    default: return code;
  }
}

bool IsFiniteCode(Element element, uint32_t code) {
  switch (element) {
    case Element::kE4M3: return code % 128 != 127;
    case Element::kF16: return (code >> 10) % 32 != 31;
    case Element::kBF16: return (code >> 7) % 256 != 255;
    case Element::kF32: return (code >> 23) % 256 != 255;
    default: return true;
  }
}

Values ReadValues(FloatType type, std::string_view bytes) {
  Values values(bytes.size() / SizeOf(type));
  for (int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = FloatValue(type, CodeAt(bytes.data(), i, SizeOf(type)));
  return values;
}

Values ReadValues(const FloatArray& array) {
  return ReadValues(array.type,
                    {reinterpret_cast<const char*>(array.bytes.data()), array.bytes.size()});
}

Values WeightsOf(const QuantizedMatrix& matrix) {
  const Values scales = ReadValues(matrix.scales);
  const Values offsets = ReadValues(matrix.offsets);
  const Multipliers& multipliers = matrix.multipliers;
  Values weights;
  for (int64_t n = 0; n < matrix.rows; ++n) {
    for (int64_t k = 0; k < matrix.columns; ++k) {
      const int64_t group =
          n / matrix.group_rows * matrix.column_groups() +
          (matrix.group_of_column.empty() ? k / matrix.group_columns : matrix.group_of_column[k]);
      const uint32_t code =
          CodeAt(matrix.codes.data(), n * matrix.columns + k, InfoOf(matrix.element).code_bytes());
      const double value =
          matrix.codebook.empty() ? CodeValue(matrix.element, code) : matrix.codebook.at(code);
      const double zero = matrix.zeros.empty() ? matrix.zero : matrix.zeros[group];
      const double scale = Multiplied(matrix.scales_divide ? 1 / scales[group] : scales[group],
                                      multipliers, multipliers.of_scales, std::ssize(weights));
      const double offset = Multiplied(offsets.empty() ? 0 : offsets[group], multipliers,
                                       multipliers.of_offsets, std::ssize(weights));
      weights.push_back(matrix.factor * (scale * (value - zero) + offset));
    }
  }
  return weights;
}

double Activated(Activation activation, double x) {
  switch (activation) {
    case Activation::kRelu: return std::max(x, 0.0);
    case Activation::kGelu: return x / 2 * (1 + std::erf(x / std::numbers::sqrt2));
    case Activation::kGeluTanh:
      return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
    case Activation::kSilu: return x / (1 + std::exp(-x));
    case Activation::kQuickGelu: return x / (1 + std::exp(-1.702 * x));
    case Activation::kRelu2: return std::pow(std::max(x, 0.0), 2);
    default: return x;
  }
}

Values Linear(const Values& x, const Values& weights, int64_t columns,
              const std::vector<float>& bias, Activation activation) {
  Values y;
  for (auto input = x.begin(); input != x.end(); input += columns) {
    for (int64_t n = 0; n < std::ssize(weights) / columns; ++n) {
      const double start = bias.empty() ? 0 : bias[n];
      y.push_back(Activated(activation, std::inner_product(input, input + columns,
                                                           weights.begin() + n * columns, start)));
    }
  }
  return y;
}

double RelativeError(const Values& actual, const Values& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    error += std::pow(actual[i] - expected[i], 2);
    size += std::pow(expected[i], 2);
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

double LargestError(const Values& actual, const Values& expected) {
  if (actual.size() != expected.size()) return INFINITY;
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i])) return INFINITY;
    error = std::max(error, std::abs(actual[i] - expected[i]));
    size = std::max(size, std::abs(expected[i]));
  }
  return error == 0 ? 0 : error / size;
}

}  // namespace qlinear::test
