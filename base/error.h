// Inside the server, failures travel as `Error`. At the edge of a call or a load, `Catch` turns
// them into a status.
#pragma once

#include <absl/status/statusor.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "base/text.h"

namespace qlinear {

using Code = absl::StatusCode;

class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}

  Code code() const { return code_; }

 private:
  Code code_;
};

template <typename... Args>
[[noreturn]] void Fail(Code code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

// Refuses input that is wrong.
template <typename... Args>
void Require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) [[unlikely]] {
    Fail(Code::kInvalidArgument, format, std::forward<Args>(args)...);
  }
}

template <typename Work>
absl::Status Catch(Work&& work) {
  try {
    std::forward<Work>(work)();
    return absl::OkStatus();
  } catch (const Error& error) {
    return {error.code(), error.what()};
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of host memory");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

// For `main`: what `work` returns, or 1 after printing what it throws.
template <typename Work>
int ExitCodeOf(std::string_view program, Work&& work) {
  int exit_code = 1;
  const absl::Status status = Catch([&] { exit_code = std::forward<Work>(work)(); });
  if (!status.ok()) fmt::print(stderr, "{}: {}\n", program, status.ToString());
  return exit_code;
}

inline std::string_view MessageOf(const absl::Status& status) {
  return {status.message().data(), status.message().size()};
}

inline void ThrowIfError(const absl::Status& status) {
  if (!status.ok()) throw Error(status.code(), std::string(status.message()));
}

template <typename T>
T ValueOf(absl::StatusOr<T> result) {
  ThrowIfError(result.status());
  return *std::move(result);
}

}  // namespace qlinear
