// A layer's weights as plain numbers, in parts that each make a message.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>

#include "qlinear/v1/linear.pb.h"
#include "server/engine/engine.h"

namespace qlinear {

// Not thread-safe. It must outlive the decoding of its parts.
class Dequantization {
 public:
  // Consecutive both in the whole layer and in the slice that is held.
  struct Rows {
    int first = 0;
    int first_held = 0;
    int count = 0;
  };

  Dequantization(const v1::DequantizeRequest& request, ModelHandle model);

  const Model& model() const { return *model_; }
  // Also at the start, on a shard that has none of the rows.
  bool is_done() const { return left_.empty(); }
  Rows NextPart() const;
  int64_t BytesOf(Rows rows) const { return rows.count * row_bytes_; }

  // Sets all but the data.
  v1::DequantizeResponse Describe(Rows rows) const;
  // Fills in the data of the next part, and calls `done` on a worker.
  void DecodeNext(Engine& engine, v1::DequantizeResponse& response,
                  std::function<void(absl::Status)> done);

 private:
  ModelHandle model_;
  const Layer& layer_;
  FloatType type_;
  int64_t row_bytes_;
  int total_rows_ = 0;
  std::deque<Rows> left_;
};

}  // namespace qlinear
