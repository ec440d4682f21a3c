#include "server/checkpoint/config.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <type_traits>

#include "base/arithmetic.h"

namespace qlinear {
namespace {

using Json = nlohmann::ordered_json;

constexpr int64_t kMaxBytes = 16 * kMiB;
constexpr int kMaxDepth = 64;

}  // namespace

Config Config::Load(const std::filesystem::path& path, const Root& root) {
  // A dangling link is a broken download, not a missing file.
  if (!std::filesystem::exists(std::filesystem::symlink_status(path))) {
    Config absent;
    absent.file_ = path;
    return absent;
  }
  const File file(path, root);
  if (file.size() > kMaxBytes) file.Refuse("too large for a config");
  return Parse(file.ReadText(0, file.size()), path);
}

Config Config::Parse(std::string_view text, std::string origin) {
  Config config;
  config.file_ = std::move(origin);
  // Python writes these two, and JSON has neither.
  const std::string json = absl::StrReplaceAll(text, {{"Infinity", "1e308"}, {"NaN", "null"}});
  const auto limit_depth = [&](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    if (depth > kMaxDepth) config.Refuse("nested too deeply");
    return true;
  };
  try {
    config.value_ = std::make_shared<const Json>(Json::parse(json, limit_depth));
  } catch (const Json::exception& error) {
    config.Refuse("not valid JSON in UTF-8: {}", error.what());
  }
  config.Expect(config.value_->is_object(), "an object");
  return config;
}

Config::operator bool() const { return value_ != nullptr && !value_->is_null(); }

Config Config::operator[](std::string_view key) const {
  if (!*this) return Child(nullptr, key);
  Expect(value_->is_object(), "an object");
  const auto found = value_->find(std::string(key));
  return Child(found == value_->end() ? nullptr : &*found, key);
}

template <typename T>
T Config::As() const {
  if (!*this) Refuse("this key is missing");
  if constexpr (std::is_same_v<T, bool>) {
    Expect(value_->is_boolean(), "true or false");
  } else if constexpr (std::is_same_v<T, int64_t>) {
    Expect(value_->is_number_integer(), "an integer");
  } else if constexpr (std::is_same_v<T, double>) {
    Expect(value_->is_number(), "a number");
  } else {
    Expect(value_->is_string(), "a string");
  }
  return value_->get<T>();
}
template bool Config::As() const;
template int64_t Config::As() const;
template double Config::As() const;
template std::string Config::As() const;

int Config::OneOf(std::initializer_list<int> choices) const {
  const auto value = As<int64_t>();
  if (std::ranges::find(choices, value) == choices.end()) {
    Refuse("{} is not supported: expected {}", value, fmt::join(choices, " or "));
  }
  return static_cast<int>(value);
}

std::string Config::Keyword() const { return absl::AsciiStrToLower(ValueOr<std::string>("")); }

int64_t Config::GroupSize() const {
  const auto size = As<int64_t>();
  if (size != -1 && (size < 1 || size > INT32_MAX)) {
    Refuse("expected a positive group size or -1, found {}", size);
  }
  return size == -1 ? INT32_MAX : size;
}

bool Config::is_list() const { return *this && value_->is_array(); }

bool Config::is_object() const { return *this && value_->is_object(); }

bool Config::is_set() const { return !empty() && *value_ != Json(false) && *value_ != Json(""); }

bool Config::operator==(const Config& other) const {
  return *this && other ? *value_ == *other.value_ : !*this && !other;
}

bool Config::empty() const { return !*this || value_->empty(); }

std::vector<Config> Config::Items() const {
  std::vector<Config> items;
  if (!*this) return items;
  Expect(value_->is_array(), "a list");
  for (const Json& item : *value_) items.push_back(Child(&item, std::to_string(items.size())));
  return items;
}

std::vector<std::pair<std::string, Config>> Config::Members() const {
  std::vector<std::pair<std::string, Config>> members;
  if (!*this) return members;
  Expect(value_->is_object(), "an object");
  for (const auto& [key, value] : value_->items()) members.emplace_back(key, Child(&value, key));
  return members;
}

std::string Config::location() const {
  return keys_.empty() ? file_ : fmt::format("{}: {:?}", file_, keys_);
}

Config Config::Child(const Json* value, std::string_view key) const {
  Config child;
  if (value != nullptr) child.value_ = {value_, value};
  child.file_ = file_;
  child.keys_ = keys_.empty() ? std::string(key) : fmt::format("{}.{}", keys_, key);
  return child;
}

void Config::Expect(bool fits, std::string_view expected) const {
  if (fits) return;
  Refuse("expected {}, found {:.80}", expected,
         value_->is_structured() ? value_->type_name() : value_->dump(-1, ' ', true));
}

}  // namespace qlinear
