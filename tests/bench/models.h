// The random checkpoints that round trips are timed on.
#pragma once

#include <filesystem>

namespace qlinear::bench {

// 4-bit in groups of 128, with so many layers of each kind that none stays in L2.
void WriteModel(const std::filesystem::path& folder);
// One block of Qwen3-30B-A3B, as a GGUF file.
void WriteQ4KExperts(const std::filesystem::path& file);

}  // namespace qlinear::bench
