#pragma once

#include <filesystem>

#include "server/checkpoint/config.h"
#include "storage/tensor.h"

namespace qlinear {

struct Gguf {
  Config config;    // The architecture as `model_type`, and any limits of a clamp.
  Tensors tensors;  // One of a type that is never decoded has no bytes.
};

// By its first bytes: in a cache, files have no extension.
bool IsGguf(const std::filesystem::path& path, const Root& root);

// Reads and checks the header, and those of the other parts if the file is split.
Gguf OpenGguf(const std::filesystem::path& path, const Root& root);

}  // namespace qlinear
