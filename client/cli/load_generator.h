// Keeps a number of calls in flight, and times each one.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <random>
#include <vector>

#include "base/clock.h"
#include "qlinear/client.h"

namespace qlinear {

struct LoadPlan {
  ClientOptions client;
  std::vector<v1::Call> calls;  // Made in turn.
  int concurrency = 1;          // In all. One for each connection makes blocking calls.
  int connections = 1;
  Duration warm_up = std::chrono::milliseconds(200);
  Duration duration = std::chrono::seconds(2);
};

struct LoadResult {
  std::vector<float> microseconds;  // Of the calls that succeeded, sorted.
  int64_t in_time = 0;              // Those of them that ended within the measured time.
  int64_t failures = 0;
  absl::Status first_failure;
  double seconds = 0;

  double Percentile(double percent) const;
  double calls_per_second() const { return static_cast<double>(in_time) / seconds; }
};

LoadResult RunLoad(const LoadPlan& plan);
// Drops the response.
absl::Status CallOnce(Client& client, const v1::Call& call);

struct CallShape {
  std::string model;
  int64_t rows = 1;
  v1::DataType dtype = v1::DATA_TYPE_F16;
  int top_k = 0;  // For experts; 0 takes up to 8.
};

// With normally distributed input, and distinct experts for each row.
v1::Call RandomCall(const v1::LayerInfo& layer, const CallShape& shape, std::mt19937& random);
v1::Call RandomCall(const v1::BlockInfo& block, const CallShape& shape, std::mt19937& random);

}  // namespace qlinear
