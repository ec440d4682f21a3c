// What the RPCs that compute have in common.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "server/engine/call.h"
#include "server/rpc/rpc.h"

namespace qlinear {

// Parsing a larger message would hold up the other calls of an event loop's thread.
inline constexpr size_t kMaxInlineParseBytes = 512 * kKiB;

// Runs `work` on a worker. The message counts as in flight while it waits for one.
void OffloadMessage(Rpc& rpc, grpc::ByteBuffer& message,
                    std::function<void(grpc::ByteBuffer&)> work);

// A call from its admission to its reply. It owns itself in between.
class WireCall : public Call {
 public:
  WireCall(Rpc& rpc, v1::Call request, Time expiry);

  // Null if it was refused, and has had its reply.
  static Call* Admit(std::unique_ptr<WireCall> call);
  static void Submit(const Rpc& rpc, std::span<Call* const> admitted);

  bool Cancelled() const final { return rpc_->cancelled(); }
  void Finish(absl::Status status) final;

 protected:
  virtual void Reply(absl::Status status, CallReport report) = 0;
  // What the reply will repeat of the request.
  virtual size_t EchoedBytes() const { return 0; }

  std::shared_ptr<Rpc> rpc_;
  v1::Call request_;
  v1::ComputeResponse response_;
  v1::Result& result_ = *response_.add_results();
  Budget::Charge charge_;

 private:
  void Prepare(const Context& server);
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
