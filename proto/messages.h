// The API's limits, and ways into its messages that hold on any transport.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/status/status.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/arithmetic.h"
#include "kernels/format/float_type.h"
#include "qlinear/v1/linear.pb.h"

namespace qlinear {

// docs/operations.md explains them.
inline constexpr int64_t kMaxRequestBytes = 128 * kMiB;
inline constexpr int64_t kMaxReplyBytes = 256 * kMiB;
// Two bytes on the wire can be a hundred in memory. Only tensors' data keeps its size.
inline constexpr int64_t kMaxBytesBesideTensors = 4 * kMiB;
inline constexpr int kMaxRows = 4096;
inline constexpr int kMaxLayersPerCall = 64;
inline constexpr int kMaxCallsPerMessage = 256;
// Past this, a Compute stream is not read until replies have left.
inline constexpr size_t kMaxCallsPerStream = 1024;

std::optional<FloatType> FromWire(v1::DataType type);
v1::DataType ToWire(FloatType type);

inline std::span<const uint8_t> AsBytes(std::string_view data) {
  return {reinterpret_cast<const uint8_t*>(data.data()), data.size()};
}
// Makes its data that long, for the caller to fill.
uint8_t* Allocate(v1::Tensor& tensor, size_t bytes);
// Sets all but the data.
void Describe(v1::Tensor& tensor, FloatType type, int64_t rows, int64_t columns);

// A status travels in headers, whose size clients limit, or in a string field.
std::string WireMessageOf(const absl::Status& status);
// Makes it the result of a failed call.
void SetStatus(v1::Result& result, const absl::Status& status);
absl::Status StatusOf(const v1::Result& result);

// These are all that tells a Gemv from a FeedForward on the way.

inline constexpr int kInputFieldNumber = v1::GemvRequest::kInputFieldNumber;
static_assert(kInputFieldNumber == v1::FeedForwardRequest::kInputFieldNumber);

inline const google::protobuf::Message& RequestOf(const v1::Call& call) {
  if (call.has_gemv()) return call.gemv();
  return call.feed_forward();
}
inline const std::string& ModelOf(const v1::Call& call) {
  return call.has_gemv() ? call.gemv().model() : call.feed_forward().model();
}
inline const v1::Tensor& InputOf(const v1::Call& call) {
  return call.has_gemv() ? call.gemv().input() : call.feed_forward().input();
}
inline v1::Tensor& MutableInputOf(v1::Call& call) {
  return *(call.has_gemv() ? call.mutable_gemv()->mutable_input()
                           : call.mutable_feed_forward()->mutable_input());
}
inline const v1::Origin& OriginOf(const v1::Result& result) {
  return result.has_gemv() ? result.gemv().origin() : result.feed_forward().origin();
}
// None if the call has failed.
absl::InlinedVector<v1::Tensor*, 4> OutputsOf(v1::Result& result);

}  // namespace qlinear
