#include "kernels/format/quantizer.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/memory.h"

namespace qlinear {
namespace {

struct Range {
  float low;
  float high;
};

Range RangeOf(std::span<const float> values) {
  float low = values[0];
  float high = values[0];
#pragma omp simd reduction(min : low) reduction(max : high)
  for (size_t i = 1; i < values.size(); ++i) {
    low = values[i] < low ? values[i] : low;
    high = values[i] > high ? values[i] : high;
  }
  return {low, high};
}

// The codes of one element type, and the values that they stand for before scaling.
class Grid {
 public:
  explicit Grid(const QuantizeScheme& scheme) : info_(InfoOf(scheme.element)) {
    if (info_.is_integer()) {
      zero_ = scheme.asymmetric ? 0 : 1 << (info_.bits - 1);
      range_.high = static_cast<float>((1 << info_.bits) - 1 - zero_);
      range_.low = scheme.balanced ? -range_.high : static_cast<float>(-zero_);
    } else {
      // E4M3's top code is NaN.
      largest_code_ = info_.format.magnitude_mask() - (scheme.element == Element::kE4M3 ? 1 : 0);
      range_ = {-info_.format.Decode(largest_code_), info_.format.Decode(largest_code_)};
    }
  }

  int zero() const { return zero_; }
  Range range() const { return range_; }

  // Replaces each value by the nearest one on the grid, and writes its code.
  void Round(std::span<float> values, uint8_t* codes) const {
    if (info_.is_integer()) {
      const Range range = range_;
      const auto zero = static_cast<float>(zero_);
      for (size_t i = 0; i < values.size(); ++i) {
        const int code =
            static_cast<int>(std::clamp(values[i], range.low, range.high) + zero + 0.5F);
        codes[i] = code;
        values[i] = static_cast<float>(code) - zero;
      }
    } else {
      for (size_t i = 0; i < values.size(); ++i) {
        codes[i] = info_.format.Encode(values[i], largest_code_);
        values[i] = info_.format.Decode(codes[i]);
      }
    }
  }

 private:
  ElementInfo info_;
  int zero_ = 0;
  uint32_t largest_code_ = 0;
  Range range_{};
};

struct Parameters {
  std::vector<float> scales;
  std::vector<float> offsets;

  void AddGroup(Range values, Range grid, bool asymmetric) {
    if (asymmetric) {
      scales.push_back(values.high / grid.high - values.low / grid.high);
      offsets.push_back(values.low);
      return;
    }
    // Two's complement has one more value below zero. A signed scale gives it to the longer tail.
    const bool flip = values.high > -values.low;
    const float extreme = flip ? values.high : values.low;
    const float other = flip ? values.low : values.high;
    const float size = std::max(std::abs(extreme / grid.low), std::abs(other / grid.high));
    scales.push_back(flip ? -size : size);
  }

  // F16 unless that would overflow, or leave a scale with fewer than eight bits.
  FloatType Type() const {
    constexpr float kLargestF16 = 65504;
    const auto size = [](float value) { return std::abs(value); };
    const auto too_large = [&](float value) { return size(value) > kLargestF16; };
    const auto too_small = [&](float value) { return value != 0 && size(value) < Exp2(-17); };
    const bool fits = std::ranges::none_of(scales, too_large) &&
                      std::ranges::none_of(offsets, too_large) &&
                      std::ranges::none_of(scales, too_small);
    return fits ? FloatType::kF16 : FloatType::kF32;
  }
};

// Calls `visit(group index, index of its first weight, its weights)`.
template <typename Visitor>
void ForEachGroup(const QuantizedMatrix& dense, int64_t group_size, Visitor visit) {
  const FloatType type = FloatTypeOf(dense.element);
  std::vector<float> row(dense.columns);
  int64_t group = 0;
  for (int64_t start = 0; start < dense.rows * dense.columns; start += dense.columns) {
    Widen(type, &dense.codes[start * SizeOf(type)], row);
    for (int64_t k = 0; k < dense.columns; k += group_size) {
      visit(group++, start + k,
            std::span<const float>(row).subspan(k, std::min(group_size, dense.columns - k)));
    }
  }
}

}  // namespace

QuantizeScheme QuantizeScheme::Parse(std::string_view name) {
  if (name == "fp6") return {.element = Element::kE3M2};
  if (name == "fp5") return {.element = Element::kE2M2};
  if (name == "fp8") return {.element = Element::kE4M3};
  if (name == "w4afp8") return {.element = Element::kU4, .group_size = 128, .balanced = true};

  std::string_view rest = name;
  const auto take = [&](std::string_view part) {
    const bool found = rest.starts_with(part);
    if (found) rest.remove_prefix(part.size());
    return found;
  };
  QuantizeScheme scheme;
  if (take("int8")) scheme.element = Element::kU8;
  const bool is_integer = scheme.element == Element::kU8 || take("int4");
  if (take("-g64")) {
    scheme.group_size = 64;
  } else if (take("-g128")) {
    scheme.group_size = 128;
  }
  scheme.asymmetric = take("-asym");
  Require(is_integer && rest.empty(),
          "unknown scheme {:?}: expected int4 or int8 (optionally with -g64 or -g128, then -asym), "
          "fp6, fp5, fp8 or w4afp8",
          name);
  return scheme;
}

Quantized Quantize(const QuantizedMatrix& dense, const QuantizeScheme& scheme) {
  const Grid grid(scheme);
  const int64_t group_size = scheme.group_size == 0 ? dense.columns : scheme.group_size;

  Parameters parameters;
  ForEachGroup(dense, group_size, [&](int64_t, int64_t, std::span<const float> weights) {
    parameters.AddGroup(RangeOf(weights), grid.range(), scheme.asymmetric);
  });
  // One scale per row costs next to nothing in F32.
  const FloatType type = scheme.group_size == 0 ? FloatType::kF32 : parameters.Type();
  QuantizedMatrix matrix{.element = scheme.element,
                         .rows = dense.rows,
                         .columns = dense.columns,
                         .codes = Zeroed<Bytes>(dense.rows * dense.columns),
                         .group_columns = group_size,
                         .scales = FloatArray::From(parameters.scales, type),
                         .zero = static_cast<uint8_t>(grid.zero()),
                         .offsets = FloatArray::From(parameters.offsets, type),
                         .bias = dense.bias};

  // Codes are chosen for the parameters as stored.
  parameters = {matrix.scales.Widened(), matrix.offsets.Widened()};
  std::vector<float> rounded(group_size);
  double squared_error = 0;
  double squared_norm = 0;
  ForEachGroup(dense, group_size,
               [&](int64_t group, int64_t first, std::span<const float> weights) {
                 const float scale = parameters.scales[group];
                 const float offset = scheme.asymmetric ? parameters.offsets[group] : 0;
                 const float divisor = scale == 0 ? INFINITY : scale;
                 for (size_t i = 0; i < weights.size(); ++i)
                   rounded[i] = (weights[i] - offset) / divisor;
                 grid.Round(std::span(rounded).first(weights.size()), &matrix.codes[first]);
                 double errors = 0;
                 double norms = 0;
#pragma omp simd reduction(+ : errors, norms)
                 for (size_t i = 0; i < weights.size(); ++i) {
                   const double weight = weights[i];
                   const double error = rounded[i] * scale + offset - weight;
                   errors += error * error;
                   norms += weight * weight;
                 }
                 squared_error += errors;
                 squared_norm += norms;
               });
  return {std::move(matrix), squared_norm == 0 ? 0 : std::sqrt(squared_error / squared_norm)};
}

}  // namespace qlinear
