// The stream that hands a client its shared memory, and then stands for it. So tokens, keepalive
// and shutdown hold for that memory as they do for any RPC, and each side sleeps in one place.
#include <optional>

#include "base/mutex.h"
#include "proto/handover.h"
#include "server/transport/grpc/handlers.h"
#include "server/transport/grpc/parse.h"

namespace qlinear {
namespace {

class AttachHandler final : public Handler {
 public:
  using Handler::Handler;

  void OnMessage(grpc::ByteBuffer& message) override {
    const Lock lock(mutex_);
    // Later ones have woken the event loop, which is all that they are for.
    if (state_ == State::kInvited) HandOver();
    if (state_ == State::kNew) Invite(message);
    rpc_.Read();
  }

  void OnInputEnd() override { End(absl::CancelledError("the client has detached")); }
  void OnRevoked() override { OnInputEnd(); }
  void OnPhaseChange() override {
    if (rpc_.server().stopping()) End(rpc_.server().Readiness());
  }

 private:
  enum class State : uint8_t { kNew, kInvited, kAttached, kEnded };

  // One that is being written may have been read already, so a second must be able to follow it.
  static constexpr size_t kMostUnsent = 2;

  void Invite(grpc::ByteBuffer& message) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    v1::AttachRequest request;
    ParseRequest(message, request);
    if (request.layout() != shm::kLayout) {
      Fail(Code::kFailedPrecondition, "expected layout {} of shared memory, found {}", shm::kLayout,
           request.layout());
    }
    charge_ = rpc_.server().attachments.Reserve();
    rpc_.Write({Encode(counter_.emplace().invitation())});
    state_ = State::kInvited;
  }

  void HandOver() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const Descriptor memory = shm::NewMemory();
    std::exchange(counter_, std::nullopt)->HandOver(memory);
    const auto wake = [rpc = rpc_.shared_from_this()] {
      if (rpc->unsent_messages() < kMostUnsent) rpc->Write({grpc::Slice()});
    };
    const auto finish = [rpc = rpc_.shared_from_this()](absl::Status why) {
      rpc->Finish(std::move(why));
    };
    attachment_ = rpc_.server().attachments.Attach(
        std::move(charge_), memory, {rpc_.account(), rpc_.joins_shards(), wake, finish});
    state_ = State::kAttached;
    wake();
  }

  // An attachment ends the RPC itself, after its last call.
  void End(absl::Status why) {
    const Lock lock(mutex_);
    if (state_ == State::kAttached) return rpc_.server().attachments.Detach(attachment_, why);
    state_ = State::kEnded;
    rpc_.Finish(std::move(why));
  }

  Mutex mutex_;
  State state_ ABSL_GUARDED_BY(mutex_) = State::kNew;
  Budget::Charge charge_ ABSL_GUARDED_BY(mutex_);
  std::optional<shm::Counter> counter_ ABSL_GUARDED_BY(mutex_);
  std::weak_ptr<shm::Attachment> attachment_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Handler> HandleAttach(Rpc& rpc) { return std::make_unique<AttachHandler>(rpc); }

}  // namespace qlinear
