#pragma once

#include <algorithm>
#include <vector>

#include "base/clock.h"

namespace qlinear::bench {

// The sorted times of `work`, which runs for about `duration` after a warm-up.
inline std::vector<float> TimeInMicroseconds(Duration duration, const auto& work) {
  std::vector<float> times;
  const Time start = Clock::now() + duration / 2;
  for (Time began; (began = Clock::now()) < start + duration || times.empty();) {
    work();
    if (began >= start) times.push_back(1e6 * InSeconds(Clock::now() - began));
  }
  std::ranges::sort(times);
  return times;
}

}  // namespace qlinear::bench
