#pragma once

#include <filesystem>

#include "storage/tensor.h"

namespace qlinear {

inline constexpr int64_t kMaxJsonBytes = 100'000'000;

// Reads and checks the header of one file.
Tensors OpenSafetensors(const std::filesystem::path& path, const Root& root);

}  // namespace qlinear
