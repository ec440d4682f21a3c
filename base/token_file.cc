#include "base/token_file.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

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

bool IsToken(std::string_view text) { return std::ranges::all_of(text, absl::ascii_isgraph); }

TokenFile TokenFile::Parse(std::string_view text) {
  const std::string lines =
      absl::StrReplaceAll(std::string(text), {{"\xEF\xBB\xBF", ""}, {"\r\n", "\n"}});
  TokenFile file;
  int number = 0;
  for (const auto line : absl::StrSplit(lines, absl::ByAnyChar("\r\n"))) {
    ++number;
    std::vector<std::string> words =
        absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
    words.erase(std::ranges::find(words, '#', [](const std::string& word) { return word[0]; }),
                words.end());
    if (words.size() == 1 && IsToken(words.front())) {
      file.tokens.push_back(words.front());
    } else if (!words.empty()) {
      file.bad_lines.push_back(number);
    }
  }
  return file;
}

TokenFile TokenFile::ParseStrictly(std::string_view text, const std::string& path) {
  TokenFile file = Parse(text);
  if (!file.bad_lines.empty()) {
    Fail(Code::kInvalidArgument, "{}:{}: expected one token, in ASCII and without spaces", path,
         file.bad_lines.front());
  }
  Require(!file.tokens.empty(), "{}: it holds no token", path);
  return file;
}

}  // namespace qlinear
