#pragma once

#include <string>
#include <vector>

namespace qlinear {

// A file of bearer tokens, one on each line. There is at least one, and no error shows any.
std::vector<std::string> ReadTokenFile(const std::string& path);

std::string ReadSmallFile(const std::string& path);

}  // namespace qlinear
