#include "proto/wire.h"

#include <absl/flags/commandlineflag.h>
#include <absl/flags/reflection.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <mutex>
#include <string>
#include <vector>

#include "base/error.h"

namespace qlinear {
namespace {

// A status travels in headers, whose size clients limit, or in a string field.
std::string WireMessageOf(const absl::Status& status) {
  constexpr size_t kLongest = 2000;
  return ValidUtf8(MessageOf(status).substr(0, kLongest));
}

class InPlaceWriter final : public google::protobuf::io::ZeroCopyOutputStream {
 public:
  using Owner = std::shared_ptr<const void>;

  explicit InPlaceWriter(Owner owner) : owner_(std::move(owner)) {}

  bool Next(void** data, int* size) override {
    Flush();
    *data = buffer_.data();
    *size = filled_ = static_cast<int>(buffer_.size());
    return true;
  }
  void BackUp(int count) override { filled_ -= count; }
  int64_t ByteCount() const override { return static_cast<int64_t>(SizeOf(parts_)) + filled_; }

  bool AllowsAliasing() const override { return true; }
  bool WriteAliasedRaw(const void* data, int size) override {
    Flush();
    const auto release = [](void* owner) { delete static_cast<Owner*>(owner); };
    parts_.emplace_back(const_cast<void*>(data), size, release, new Owner(owner_));
    return true;
  }

  Encoded Take() {
    Flush();
    return std::move(parts_);
  }

 private:
  void Flush() {
    if (filled_ > 0) parts_.emplace_back(buffer_.data(), std::exchange(filled_, 0));
  }

  Owner owner_;
  Encoded parts_;
  std::array<char, 1024> buffer_{};  // Protobuf copies the fields that fit.
  int filled_ = 0;
};

}  // namespace

std::optional<FloatType> FromWire(v1::DataType type) {
  switch (type) {
    case v1::DATA_TYPE_F16: return FloatType::kF16;
    case v1::DATA_TYPE_BF16: return FloatType::kBF16;
    case v1::DATA_TYPE_F32: return FloatType::kF32;
    case v1::DATA_TYPE_F8_E4M3: return FloatType::kE4M3;
    default: return std::nullopt;
  }
}

v1::DataType ToWire(FloatType type) {
  switch (type) {
    case FloatType::kF16: return v1::DATA_TYPE_F16;
    case FloatType::kBF16: return v1::DATA_TYPE_BF16;
    case FloatType::kF32: return v1::DATA_TYPE_F32;
    case FloatType::kE4M3: return v1::DATA_TYPE_F8_E4M3;
    default: return v1::DATA_TYPE_UNSPECIFIED;
  }
}

absl::Status FromWire(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

grpc::Status ToWire(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), status.ok() ? "" : WireMessageOf(status)};
}

Time FromWire(std::chrono::system_clock::time_point deadline) {
  const auto left = deadline - std::chrono::system_clock::now();
  return left > std::chrono::years(1) ? Time::max() : Clock::now() + left;
}

gpr_timespec ToWire(Time deadline) {
  if (deadline == Time::max()) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  const std::chrono::nanoseconds left = deadline - Clock::now();
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(left.count(), GPR_TIMESPAN));
}

void Describe(v1::Tensor& tensor, FloatType type, int64_t rows, int64_t columns) {
  tensor.set_dtype(ToWire(type));
  tensor.clear_shape();
  tensor.add_shape(rows);
  tensor.add_shape(columns);
}

void SetStatus(v1::Result& result, const absl::Status& status) {
  result.clear_response();
  result.set_code(status.raw_code());
  result.set_message(WireMessageOf(status));
}

grpc::Slice Encode(const google::protobuf::MessageLite& message) {
  grpc_slice slice = grpc_slice_malloc(message.ByteSizeLong());
  std::ignore = message.SerializeWithCachedSizesToArray(GRPC_SLICE_START_PTR(slice));
  return {slice, grpc::Slice::STEAL_REF};
}

size_t SizeOf(const Encoded& message) {
  size_t bytes = 0;
  for (const grpc::Slice& part : message) bytes += part.size();
  return bytes;
}

Encoded EncodeInPlace(const std::shared_ptr<const google::protobuf::MessageLite>& message) {
  InPlaceWriter writer(message);
  {
    google::protobuf::io::CodedOutputStream output(&writer);
    output.EnableAliasing(true);
    std::ignore = message->SerializeToCodedStream(&output);
  }
  return writer.Take();
}

bool Decode(grpc::ByteBuffer& buffer, google::protobuf::MessageLite& message) {
  return grpc::SerializationTraits<google::protobuf::MessageLite>::Deserialize(&buffer, &message)
      .ok();
}

std::pair<grpc::ByteBuffer, int> Outbox::Take(bool join) {
  // Small enough for the other side to start on one message while the next is on its way.
  constexpr size_t kMaxJoinedBytes = 68 * kKiB;
  std::vector<grpc::Slice> joined;
  size_t bytes = 0;
  int count = 0;
  do {
    bytes += SizeOf(messages_.front());
    std::ranges::move(messages_.front(), std::back_inserter(joined));
    messages_.pop_front();
  } while (++count < kMaxCallsPerMessage && join && !empty() &&
           bytes + SizeOf(messages_.front()) <= kMaxJoinedBytes);
  return {grpc::ByteBuffer(joined.data(), joined.size()), count};
}

void AvoidEventEngine() {
#ifdef QLINEAR_CARRIES_GRPC
  static std::once_flag once;
  std::call_once(once, [] {
    // The flag would override the user's variable.
    if (std::getenv("GRPC_EXPERIMENTS") != nullptr) return;
    std::string ignored;
    absl::FindCommandLineFlag("grpc_experiments")
        ->ParseFrom("-event_engine_client,-event_engine_listener", &ignored);
  });
#endif
}

}  // namespace qlinear
