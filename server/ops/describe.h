// Says in a reply which part of which model it holds.
#pragma once

#include "base/text.h"
#include "proto/messages.h"
#include "qlinear/v1/admin.pb.h"
#include "server/model/model.h"

namespace qlinear {

inline void DescribeOrigin(const Model& model, v1::Origin& origin) {
  origin.set_fingerprint(model.fingerprint());
  origin.set_shard(model.shard().index);
  origin.set_shards(model.shard().count);
}

inline void DescribeModel(const Model& model, v1::ModelInfo& info) {
  info.set_name(model.name());
  info.set_path(ValidUtf8(model.path()));
  info.set_layers(std::ssize(model.layers()));
  info.set_bytes(model.bytes());
  info.set_fingerprint(model.fingerprint());
  info.set_loaded_at(model.loaded_at());
}

inline void DescribeIntervals(std::span<const Interval> intervals,
                              google::protobuf::RepeatedField<int32_t>& pairs) {
  for (const auto [first, count] : intervals) {
    pairs.Add(first);
    pairs.Add(count);
  }
}

inline void DescribePart(int width, std::span<const Interval> columns, FloatType whole_type,
                         v1::Tensor& tensor) {
  v1::Part& part = *tensor.mutable_part();
  part.set_width(width);
  part.set_dtype(ToWire(whole_type));
  DescribeIntervals(columns, *part.mutable_intervals());
}

}  // namespace qlinear
