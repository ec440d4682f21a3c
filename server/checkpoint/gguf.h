#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "server/checkpoint/tensor.h"

namespace qlinear {

struct Gguf {
  std::string architecture;
  Tensors tensors;  // One of a type that is never decoded has no bytes.
};

// By its first bytes: in a cache, files have no extension.
bool IsGguf(const std::filesystem::path& path, const Root& root);

// Reads and checks the header, and those of the other parts if the file is split.
Gguf OpenGguf(const std::filesystem::path& path, const Root& root);

int GgufBlockBytes(std::string_view type);

}  // namespace qlinear
