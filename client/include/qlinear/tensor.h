#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "qlinear/v1/linear.pb.h"

namespace qlinear {

// Rounds row-major values to `dtype`. For FP8, each row gets the scale that uses the type's range.
// Throws std::invalid_argument if the values do not make `rows` rows, or `dtype` is unset.
v1::Tensor MakeTensor(std::span<const float> values, int64_t rows, v1::DataType dtype);

// Row-major, with any row scales applied.
std::vector<float> ValuesOf(const v1::Tensor& tensor);

}  // namespace qlinear
