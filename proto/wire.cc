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

using Owner = std::shared_ptr<const void>;

class InPlaceWriter final : public google::protobuf::io::ZeroCopyOutputStream {
 public:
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
    parts_.push_back(
        SliceOf({static_cast<const uint8_t*>(data), static_cast<size_t>(size)}, owner_));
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

grpc::Slice Encode(const google::protobuf::MessageLite& message) {
  grpc_slice slice = grpc_slice_malloc(message.ByteSizeLong());
  std::ignore = message.SerializeWithCachedSizesToArray(GRPC_SLICE_START_PTR(slice));
  return {slice, grpc::Slice::STEAL_REF};
}

grpc::Slice SliceOf(std::span<const uint8_t> bytes, Owner owner) {
  const auto release = [](void* held) { delete static_cast<Owner*>(held); };
  return {const_cast<uint8_t*>(bytes.data()), bytes.size(), release, new Owner(std::move(owner))};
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
  std::vector<grpc::Slice> joined;
  size_t bytes = 0;
  int count = 0;
  do {
    bytes += SizeOf(messages_.front());
    std::ranges::move(messages_.front(), std::back_inserter(joined));
    messages_.pop_front();
  } while (++count < kMaxCallsPerMessage && join && !empty() &&
           bytes + SizeOf(messages_.front()) <= kMaxJoinedBytes);
  bytes_ -= bytes;
  return {grpc::ByteBuffer(joined.data(), joined.size()), count};
}

void TuneGrpc() {
#ifdef QLINEAR_CARRIES_GRPC
  static std::once_flag once;
  std::call_once(once, [] {
    // The flag would override the user's variable.
    if (std::getenv("GRPC_EXPERIMENTS") != nullptr) return;
    std::string ignored;
    absl::FindCommandLineFlag("grpc_experiments")
        ->ParseFrom("-event_engine_client,-event_engine_listener,fuse_filters", &ignored);
  });
#endif
}

}  // namespace qlinear
