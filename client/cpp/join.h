// Puts shards' replies together. What does not fit is thrown as `Error`.
#pragma once

#include <span>
#include <vector>

#include "base/mutex.h"
#include "client/cpp/part.h"

namespace qlinear {

// Each shard must be there once. UNAVAILABLE if their weights differ, which a rollout will mend.
void CheckOrigins(std::span<const v1::Origin> origins);

// Of calls that have succeeded. Sums in F32, in the order of the shards.
Reply JoinReplies(std::vector<Reply> parts, v1::Activation activation);

v1::ListLayersResponse JoinListings(std::vector<v1::ListLayersResponse> parts);

// Collects Dequantize's messages, from one server or from shards. Thread-safe.
class WeightRows {
 public:
  explicit WeightRows(int64_t first_row) : first_row_(first_row) {}

  void Add(const v1::DequantizeResponse& message);
  v1::Tensor Take() && {
    const Lock lock(mutex_);
    return std::move(whole_);
  }

 private:
  const int64_t first_row_;
  Mutex mutex_;
  v1::Tensor whole_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace qlinear
