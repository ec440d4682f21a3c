#include "base/token_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <fstream>

#include "base/arithmetic.h"
#include "base/error.h"

namespace qlinear {

std::string ReadSmallFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(kMiB, '\0');
  file.read(text.data(), std::ssize(text));
  Require(file.eof(), "{}: expected a readable file of under 1 MiB", path);
  text.resize(file.gcount());
  return text;
}

std::vector<std::string> ReadTokenFile(const std::string& path) {
  const std::string text = ReadSmallFile(path);
  std::vector<std::string> tokens = absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"),
                                                   absl::ByAnyChar("\r\n"), absl::SkipWhitespace());
  Require(!tokens.empty(), "{}: it holds no token", path);
  for (std::string& token : tokens) {
    absl::StripAsciiWhitespace(&token);
    // A comment must not become a token that anyone could guess.
    Require(std::ranges::all_of(token, absl::ascii_isgraph) && !token.starts_with('#'),
            "{}: expected one token on each line, in ASCII, without spaces or comments", path);
  }
  return tokens;
}

}  // namespace qlinear
