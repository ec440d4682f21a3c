// Structured logs on standard error: a fixed event, and named values. Values are always escaped, so
// nobody's text can forge a line.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <variant>

namespace qlinear {

enum class Level : uint8_t { kInfo, kWarning, kError };

struct LogField {
  std::string_view key;
  std::variant<std::string_view, int64_t, double> value;
};

void Log(Level level, std::string_view event, std::initializer_list<LogField> fields = {});

// One JSON object on each line, instead of text. Call it before any thread logs.
void LogAsJson();

}  // namespace qlinear
