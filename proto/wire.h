// What the server and the client both need to speak the API over gRPC's completion queues.
#pragma once

#include <absl/status/status.h>
#include <google/protobuf/message_lite.h>
#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/slice.h>
#include <grpcpp/support/status.h>

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "proto/messages.h"

namespace qlinear {

inline constexpr const char* kJoinsShardsHeader = "qlinear-joins-shards";
inline constexpr const char* kFingerprintHeader = "qlinear-fingerprint";
inline constexpr const char* kMaxRowsTrailer = "qlinear-max-rows";

inline constexpr const char* kGemvPath = "/qlinear.v1.LinearService/Gemv";
inline constexpr const char* kFeedForwardPath = "/qlinear.v1.LinearService/FeedForward";
inline constexpr const char* kComputePath = "/qlinear.v1.LinearService/Compute";
inline constexpr const char* kAttachPath = "/qlinear.v1.LinearService/Attach";

// For both ends of a connection.
inline constexpr auto kTransportArguments = std::to_array<std::pair<const char*, int>>({
    // Keepalive goes on while a stream is quiet.
    {GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0},
    {GRPC_ARG_ENABLE_CHANNELZ, 0},
});

absl::Status FromWire(const grpc::Status& status);
grpc::Status ToWire(const absl::Status& status);
// gRPC's deadlines are on the system clock.
Time FromWire(std::chrono::system_clock::time_point deadline);
gpr_timespec ToWire(Time deadline);

grpc::Slice Encode(const google::protobuf::MessageLite& message);
// Without a copy: it keeps the owner alive.
grpc::Slice SliceOf(std::span<const uint8_t> bytes, std::shared_ptr<const void> owner);
// A message in consecutive parts.
using Encoded = absl::InlinedVector<grpc::Slice, 2>;
size_t SizeOf(const Encoded& message);
// Its long fields are not copied: the parts point into the message, and keep it alive.
Encoded EncodeInPlace(const std::shared_ptr<const google::protobuf::MessageLite>& message);

// May empty the message.
template <typename Message>
Encoded EncodeReply(Message& message) {
  constexpr size_t kCheapToCopy = 16 * kKiB;
  if (message.ByteSizeLong() <= kCheapToCopy) return {Encode(message)};
  return EncodeInPlace(std::make_shared<Message>(std::move(message)));
}

// Empties the buffer. False if it is malformed.
bool Decode(grpc::ByteBuffer& buffer, google::protobuf::MessageLite& message);

// Encoded messages that wait for their turn to be written.
class Outbox {
 public:
  bool empty() const { return messages_.empty(); }
  // Whether a further message would have to wait for a write of its own.
  bool fills_a_write() const { return bytes_ >= kMaxJoinedBytes; }
  void Add(Encoded message) { bytes_ += SizeOf(messages_.emplace_back(std::move(message))); }
  void Clear() { *this = {}; }
  // The oldest messages, and how many. Protobuf reads two messages in a row as one with the items
  // of both, so with `join`, Compute messages that have piled up leave in one write, without a
  // copy.
  std::pair<grpc::ByteBuffer, int> Take(bool join);

 private:
  // Small enough for the other side to start on one message while the next is on its way.
  static constexpr size_t kMaxJoinedBytes = 68 * kKiB;

  std::deque<Encoded> messages_;
  size_t bytes_ = 0;
};

// An operation's tag on a completion queue. It keeps its owner alive until the operation completes.
class Tag {
 public:
  explicit Tag(std::function<void(bool ok)> on_completion)
      : on_completion_(std::move(on_completion)) {}

  void* Arm(std::shared_ptr<void> owner) {
    owner_ = std::move(owner);
    return this;
  }
  // For an operation that will never complete.
  void Disarm() { owner_.reset(); }

  static void Complete(void* tag, bool ok) {
    Tag& self = *static_cast<Tag*>(tag);
    const std::shared_ptr<void> owner = std::move(self.owner_);
    self.on_completion_(ok);
  }

 private:
  std::function<void(bool)> on_completion_;
  std::shared_ptr<void> owner_;
};

// The deadline that only polls a completion queue. "Now" would be rounded up, and sleep for 1 ms.
inline gpr_timespec Immediately() { return gpr_time_0(GPR_CLOCK_MONOTONIC); }

// Before gRPC's first use. It would hand each message to a thread of its EventEngine, which makes a
// round trip several times slower, and run its filters one by one, which costs up to a seventh. A
// gRPC that qlinear does not carry is the host's, and left alone.
void TuneGrpc();

}  // namespace qlinear
