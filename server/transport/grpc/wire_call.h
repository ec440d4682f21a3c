// What the RPCs that compute have in common.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "server/call/served_call.h"
#include "server/transport/grpc/rpc.h"

namespace qlinear {

// Runs `work` away from the event loop. The message counts as in flight while it waits.
void OffloadMessage(Rpc& rpc, grpc::ByteBuffer& message,
                    std::function<void(grpc::ByteBuffer&)> work);

// A call whose input and outputs lie in its messages.
class WireCall : public ServedCall {
 public:
  WireCall(Rpc& rpc, v1::Call request, Time arrived, Time expiry);

  static void Submit(const Rpc& rpc, std::span<Call* const> admitted);

  bool Cancelled() const override { return rpc_->cancelled(); }

 protected:
  const v1::Call& request() const final { return request_; }
  v1::Result& result() final { return result_; }
  int64_t HeldBytes() const override;

  std::shared_ptr<Rpc> rpc_;
  v1::ComputeResponse response_;

 private:
  std::span<const uint8_t> Read() final { return AsBytes(InputOf(request_).data()); }
  void PlaceOutputs() final;

  v1::Call request_;
  v1::Result& result_ = *response_.add_results();
};

// For an RPC that is one call.
class OneCallHandler final : public Handler {
 public:
  using ReadCall = std::unique_ptr<WireCall> (*)(Rpc&, grpc::ByteBuffer&);

  OneCallHandler(Rpc& rpc, ReadCall read) : Handler(rpc), read_(read) {}
  void OnMessage(grpc::ByteBuffer& message) override;

 private:
  void Start(grpc::ByteBuffer& message);

  ReadCall read_;
};

}  // namespace qlinear
