#include "base/log.h"

#include <fmt/format.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <array>
#include <nlohmann/json.hpp>
#include <string>

namespace qlinear {
namespace {

using nlohmann::json;

struct Output {
  Output() { logger.set_pattern("%Y-%m-%dT%H:%M:%S.%e%z %l %v"); }

  spdlog::logger logger{"qlinear", std::make_shared<spdlog::sinks::stderr_sink_mt>()};
  bool as_json = false;
};

Output& TheOutput() {
  static Output output;
  return output;
}

std::string Escaped(const json& value) {
  return value.dump(-1, ' ', /*ensure_ascii=*/false, json::error_handler_t::replace);
}

}  // namespace

void Log(Level level, std::string_view event, std::initializer_list<LogField> fields) {
  constexpr std::array kLevels{spdlog::level::info, spdlog::level::warn, spdlog::level::err};
  Output& output = TheOutput();
  std::string line = output.as_json ? Escaped(event) : std::string(event);
  for (const auto& [key, value] : fields) {
    const std::string text = std::visit([](auto item) { return Escaped(item); }, value);
    line +=
        output.as_json ? fmt::format(R"(,"{}":{})", key, text) : fmt::format(" {}={}", key, text);
  }
  output.logger.log(kLevels[static_cast<int>(level)], line);
}

void LogAsJson() {
  TheOutput().as_json = true;
  TheOutput().logger.set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%e%z","level":"%l","event":%v})");
}

}  // namespace qlinear
