// Which files a path stands for.
#pragma once

#include <filesystem>
#include <vector>

#include "storage/tensor.h"

namespace qlinear {

struct WeightFiles {
  std::filesystem::path folder;  // Where their configs are.
  std::filesystem::path gguf;    // If it is set, it is yet to be opened, and the rest is empty.
  Tensors tensors;
  std::vector<std::filesystem::path> unread;  // Other safetensors files, of other tensors.
};

// `path` is a safetensors file, an index, a GGUF file, a folder of them, or a model's folder in the
// Hugging Face cache. A folder that could mean two things is refused.
WeightFiles OpenWeightFiles(const std::filesystem::path& path, const Root& root);

// The path itself if it exists. Otherwise ORG/NAME or ORG/NAME/FILE leads into the Hugging Face
// cache, or fails with the command that downloads it.
std::filesystem::path ResolveHubName(const std::filesystem::path& path);

}  // namespace qlinear
