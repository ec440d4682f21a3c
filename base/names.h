// Helpers for dotted names such as "model.layers.0.mlp.up_proj".
#pragma once

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace qlinear {

// "a.b.c" gives "a.b" and "c". A name without a dot has an empty parent.
inline std::pair<std::string_view, std::string_view> SplitLast(std::string_view name) {
  const size_t dot = name.rfind('.');
  if (dot == std::string_view::npos) return {{}, name};
  return {name.substr(0, dot), name.substr(dot + 1)};
}

inline bool Contains(std::string_view name, std::string_view part) {
  return name.find(part) != std::string_view::npos;
}

inline bool ContainsAny(std::string_view name, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return Contains(name, part); });
}

inline bool IsNumber(std::string_view part) {
  return !part.empty() && part.find_first_not_of("0123456789") == std::string_view::npos;
}

inline bool IsOneOf(std::string_view name, std::initializer_list<std::string_view> choices) {
  return std::ranges::find(choices, name) != choices.end();
}

// How many characters must change, at most, where all changes lie together. It takes linear time,
// so a typo can be compared with tens of thousands of names.
inline size_t RoughDistance(std::string_view a, std::string_view b) {
  const auto start = std::ranges::mismatch(a, b).in1 - a.begin();
  a.remove_prefix(start);
  b.remove_prefix(start);
  const auto end =
      std::ranges::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).in1 - a.rbegin();
  return std::max(a.size(), b.size()) - end;
}

// Puts "layers.2" before "layers.10".
inline bool InNaturalOrder(const std::string& a, const std::string& b) {
  return strverscmp(a.c_str(), b.c_str()) < 0;
}

}  // namespace qlinear
