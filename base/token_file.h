#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace qlinear {

// A file of bearer tokens, one on each line. `#` starts a comment, unless it is within a token.
struct TokenFile {
  static TokenFile Parse(std::string_view text);
  // Has at least one token and no bad line. No error shows a token.
  static TokenFile ParseStrictly(std::string_view text, const std::string& path);

  std::vector<std::string> tokens;
  std::vector<int> bad_lines;  // From 1.
};

// Whether a header can carry it.
bool IsToken(std::string_view text);

std::string ReadSmallFile(const std::string& path);

}  // namespace qlinear
