#pragma once

#include <filesystem>

#include "server/checkpoint/tensor.h"

namespace qlinear {

// Reads and checks the header of one file.
Tensors OpenSafetensors(const std::filesystem::path& path, const Root& root);

// The files that the folder's index names; else model.safetensors; else every .safetensors file.
// Empty if there is none.
Tensors OpenSafetensorsFolder(const std::filesystem::path& folder, const Root& root);

}  // namespace qlinear
