// Round-to-nearest quantization of dense layers.
#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/format/quantized_matrix.h"

namespace qlinear {

struct QuantizeScheme {
  Element element = Element::kU4;
  int64_t group_size = 0;  // 0 gives each row one group.
  bool asymmetric = false;
  // Integers stay within ±(2^(bits−1) − 1), as sign-magnitude formats need.
  bool balanced = false;

  // "int4" or "int8", then optionally "-g64" or "-g128", then optionally "-asym"; or "fp6", "fp5",
  // "fp8" or "w4afp8".
  static QuantizeScheme Parse(std::string_view name);
};

struct Quantized {
  QuantizedMatrix matrix;
  double relative_error = 0;  // ‖quantized − dense‖ / ‖dense‖
};

// The weights must be finite.
Quantized Quantize(const QuantizedMatrix& dense, const QuantizeScheme& scheme);

}  // namespace qlinear
