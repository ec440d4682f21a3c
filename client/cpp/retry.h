// Whether and when a failed call is made again.
#pragma once

#include <absl/status/status.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/clock.h"
#include "qlinear/options.h"

namespace qlinear {

// For one call.
class Retry {
 public:
  explicit Retry(const ClientOptions& options) : waits_for_server_(options.retry) {}

  // The pause before the next attempt, or nothing if the failure is final. An alternative is
  // another replica, or another version of the weights.
  std::optional<Duration> After(const absl::Status& failure, bool has_alternative) {
    if (!has_alternative && !(absl::IsUnavailable(failure) && waits_for_server_))
      return std::nullopt;
    const bool is_first = std::exchange(last_failure_, failure).ok();
    if (is_first && has_alternative) return Duration();
    return pause_ = std::min<Duration>(2 * pause_, std::chrono::milliseconds(250));
  }

  // What the caller is told of a final failure.
  absl::Status Explain(const absl::Status& failure) const {
    if (!absl::IsDeadlineExceeded(failure) || last_failure_.ok()) return failure;
    return absl::DeadlineExceededError(
        absl::StrCat("the deadline passed; the last attempt failed: ", last_failure_.message()));
  }

 private:
  bool waits_for_server_;
  absl::Status last_failure_;
  Duration pause_ = std::chrono::milliseconds(1);
};

}  // namespace qlinear
