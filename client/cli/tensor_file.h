// Tensors in NumPy's .npy files and in .safetensors files.
#pragma once

#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include "qlinear/v1/linear.pb.h"

namespace qlinear {

// The last dimension gives the columns, and all others the rows. F64 is rounded to F32. `name`
// picks a tensor from a .safetensors file that has several.
v1::Tensor ReadTensorFile(const std::filesystem::path& path, const std::string& name);

using NamedTensors = std::vector<std::pair<std::string, v1::Tensor>>;

// A .npy file takes one tensor, and BF16 as F32.
void WriteTensorFile(const std::filesystem::path& path, const NamedTensors& tensors);

}  // namespace qlinear
