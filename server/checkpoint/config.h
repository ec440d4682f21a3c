#pragma once

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "storage/file.h"

namespace qlinear {

// A value in a JSON config file, which may be absent. Null counts as absent. Reading a value as the
// wrong type fails with the file's name and the path of keys. Copies are cheap.
class Config {
 public:
  Config() = default;
  // Absent if there is no such file.
  static Config Load(const std::filesystem::path& path, const Root& root);
  // `origin` stands for the file's name in errors.
  static Config Parse(std::string_view text, std::string origin);

  explicit operator bool() const;
  Config operator[](std::string_view key) const;
  // This value if it is present, else the other.
  Config Or(const Config& other) const { return *this || !other ? *this : other; }

  // T is bool, int64_t, double or std::string.
  template <typename T>
  T As() const;
  template <typename T>
  T ValueOr(T fallback) const {
    return *this ? As<T>() : std::move(fallback);
  }
  // An integer that is one of `choices`.
  int OneOf(std::initializer_list<int> choices) const;
  // A string in lower case; empty if absent.
  std::string Keyword() const;
  // A positive integer, or -1, which comes back as a size that no row reaches.
  int64_t GroupSize() const;

  bool is_list() const;
  bool is_object() const;
  // Neither absent, false, nor an empty text, list or object.
  bool is_set() const;
  bool operator==(const Config& other) const;
  // Absent, or a list or object without items.
  bool empty() const;
  std::vector<Config> Items() const;
  // In the file's order.
  std::vector<std::pair<std::string, Config>> Members() const;

  std::string location() const;

  template <typename... Args>
  [[noreturn]] void Refuse(fmt::format_string<Args...> format, Args&&... args) const {
    Fail(Code::kInvalidArgument, "{}: {}", location(),
         fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  Config Child(const nlohmann::ordered_json* value, std::string_view key) const;
  void Expect(bool fits, std::string_view expected) const;

  std::shared_ptr<const nlohmann::ordered_json> value_;  // Keeps the whole document alive.
  std::string file_;
  std::string keys_;
};

}  // namespace qlinear
