#include <deque>
#include <optional>
#include <utility>

#include "base/mutex.h"
#include "server/call/served_call.h"
#include "server/ops/dequantize.h"
#include "server/transport/grpc/handlers.h"
#include "server/transport/grpc/parse.h"

namespace qlinear {
namespace {

// Decodes messages while earlier ones are sent. A client that stops reading holds only those.
class DequantizeHandler final : public Handler {
 public:
  using Handler::Handler;

  void OnMessage(grpc::ByteBuffer& message) override {
    v1::DequantizeRequest request;
    ParseRequest(message, request);
    const Lock lock(mutex_);
    work_.emplace(request, rpc_.server().registry.Get(request.model(), rpc_.fingerprint()));
    CheckJoins(work_->model(), rpc_.joins_shards());
    work_->is_done() ? Finish(absl::OkStatus(), {Encode(work_->Describe({}))}) : DecodeMore();
  }

  // Away from the event loop, because a worker may hold the lock while it writes.
  void OnWritten() override {
    rpc_.Offload([this] {
      const Lock lock(mutex_);
      DecodeMore();
    });
  }

 private:
  static constexpr size_t kMessagesAtOnce = 3;

  struct Part {
    v1::DequantizeResponse response;
    Budget::Charge charge;
    std::optional<absl::Status> status;  // Once it is decoded.
  };

  void DecodeMore() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    while (!work_->is_done() && parts_.size() + rpc_.unsent_messages() < kMessagesAtOnce) {
      if (rpc_.cancelled()) Fail(Code::kCancelled, "the caller has gone");
      const Dequantization::Rows rows = work_->NextPart();
      const bool has_earlier = parts_.size() + rpc_.unsent_messages() > 0;
      Budget::Charge charge;
      const absl::Status room = Catch([&, bytes = work_->BytesOf(rows)] {
        charge = rpc_.budget().Reserve(bytes, Portion::kThreeQuarters);
      });
      if (!room.ok() && has_earlier) return;  // They make room when they have left.
      ThrowIfError(room);
      Part& part = parts_.emplace_back(Part{work_->Describe(rows), std::move(charge)});
      work_->DecodeNext(rpc_.server().engine, part.response,
                        [this, &part, rpc = rpc_.shared_from_this()](const absl::Status& status) {
                          rpc->Attempt([&] { OnDecoded(part, status); });
                        });
    }
  }

  // Parts leave in order. One that has failed stays first, so none follows it.
  void OnDecoded(Part& part, const absl::Status& status) {
    const Lock lock(mutex_);
    part.status = status;
    for (; !parts_.empty() && parts_.front().status; parts_.pop_front()) {
      auto& [response, charge, outcome] = parts_.front();
      if (!outcome->ok()) return Finish(*outcome);
      rpc_.Write(EncodeReply(response), std::move(charge));
    }
    if (parts_.empty() && work_->is_done()) Finish(status);
    DecodeMore();
  }

  void Finish(absl::Status status, Encoded last = {}) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    rpc_.Finish(std::move(status), {.model = work_->model().name()}, std::move(last));
  }

  Mutex mutex_;
  std::optional<Dequantization> work_ ABSL_GUARDED_BY(mutex_);
  std::deque<Part> parts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Handler> HandleDequantize(Rpc& rpc) {
  return std::make_unique<DequantizeHandler>(rpc);
}

}  // namespace qlinear
