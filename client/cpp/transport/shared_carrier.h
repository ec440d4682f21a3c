#pragma once

#include <memory>
#include <optional>

#include "client/cpp/transport/shared_rings.h"
#include "client/cpp/transport/stream.h"
#include "proto/handover.h"

namespace qlinear {

// Asks a server for shared memory, and makes calls in it for as long as its Attach stream lasts.
class SharedCarrier final : public Carrier {
 public:
  SharedCarrier(Depot& depot, const std::shared_ptr<grpc::Channel>& channel);

  // Null until the memory has come.
  shm::Rings* rings() { return rings_ ? &*rings_ : nullptr; }

  bool Send(uint64_t id, const Part& part) override;
  void Withdraw(uint64_t id) override;
  void Listen() override { stream_->Listen(); }
  void Close() override { stream_->Cancel(); }
  bool awaits_event() const override { return !rings_ || !stream_->outbox().empty(); }

 private:
  void OnMessage(grpc::ByteBuffer& message);
  void OnEnd(const absl::Status& status);
  void Write(const v1::AttachRequest& message);

  Depot& depot_;
  std::shared_ptr<Stream> stream_;
  std::optional<shm::Claim> claim_;
  std::optional<shm::Rings> rings_;
  absl::Status failure_;  // Of this side.
};

}  // namespace qlinear
