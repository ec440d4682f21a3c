#pragma once

#include <filesystem>
#include <functional>
#include <ostream>

namespace qlinear {

// The file changes in one step, once all is written, or not at all. It keeps its permissions, and
// links to it stay links.
void ReplaceFile(const std::filesystem::path& path,
                 const std::function<void(std::ostream&)>& write);

}  // namespace qlinear
