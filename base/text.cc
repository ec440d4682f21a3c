#include "base/text.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace qlinear {

std::string ValidUtf8(std::string_view text) {
  using nlohmann::json;
  return json::parse(json(text).dump(-1, ' ', false, json::error_handler_t::replace));
}

bool IsValidUtf8(std::string_view text) {
  return std::ranges::all_of(text, absl::ascii_isascii) || ValidUtf8(text) == text;
}

std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 200;
  return fmt::format("{:?}{}", ValidUtf8(text.substr(0, kLongest)),
                     text.size() > kLongest ? "..." : "");
}

std::string Printable(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", ValidUtf8(text));
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace qlinear
