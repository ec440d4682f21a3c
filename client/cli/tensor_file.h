// Tensors in NumPy's .npy files and in .safetensors files.
#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "qlinear/v1/linear.pb.h"

namespace qlinear {

// F64 is rounded to F32. `name` picks a tensor from a .safetensors file that has several.
v1::Tensor ReadTensorFile(const std::filesystem::path& path, const std::string& name);

// Rounding must not lower it.
template <typename T>
int64_t CountFinite(const std::vector<T>& values) {
  return std::ranges::count_if(values, [](T value) { return std::isfinite(value); });
}

using NamedTensors = std::vector<std::pair<std::string, v1::Tensor>>;

// A .npy file takes one tensor, and BF16 as F32. A failure leaves the old file as it was.
void WriteTensorFile(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace qlinear
