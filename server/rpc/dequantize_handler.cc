#include <algorithm>
#include <mutex>
#include <utility>

#include "server/rpc/handlers.h"
#include "server/rpc/parse.h"
#include "server/rpc/validation.h"

namespace qlinear {
namespace {

// Decodes one message while the one before it is sent. A client that stops reading holds no more.
class DequantizeHandler final : public Handler {
 public:
  using Handler::Handler;

  void OnMessage(grpc::ByteBuffer& message) override {
    v1::DequantizeRequest request;
    ParseRequest(message, request);
    const std::lock_guard lock(mutex_);
    range_ = PrepareDequantize(request, rpc_.server().registry);
    DecodeMore();
  }

  void OnWritten() override {
    const std::lock_guard lock(mutex_);
    DecodeMore();
  }

 private:
  // One row alone can be larger, but stays under the 4 MiB that clients accept by default.
  static constexpr int64_t kMessageBytes = kMiB;

  void DecodeMore() {
    if (decoding_ || rpc_.unsent_messages() > 1) return;
    if (rpc_.cancelled()) Fail(Code::kCancelled, "the caller has gone");
    const int columns = range_.layer->in_features();
    const int64_t row_bytes = int64_t{columns} * SizeOf(range_.type);
    auto rows = static_cast<int>(std::max<int64_t>(kMessageBytes / row_bytes, 1));
    if (rows > kPanelRows) rows -= rows % kPanelRows;
    rows = std::min(rows, range_.end - range_.first);

    charge_ = rpc_.budget().Reserve(rows * row_bytes);
    response_.Clear();
    response_.set_first_row(range_.first);
    Describe(*response_.mutable_rows(), range_.type, rows, columns);
    decoding_ = true;
    rpc_.server().engine.Dequantize(
        *range_.layer, range_.first, rows, range_.type, *response_.mutable_rows()->mutable_data(),
        [this, rpc = rpc_.shared_from_this()](const absl::Status& status) {
          rpc->Attempt([&] { Send(status); });
        });
    range_.first += rows;
  }

  void Send(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    if (status.ok()) rpc_.Write(Encode(response_), std::move(charge_));
    if (!status.ok() || range_.first == range_.end) {
      return rpc_.Finish(status, {.model = range_.model->name()});
    }
    decoding_ = false;
    DecodeMore();
  }

  std::mutex mutex_;
  RowRange range_;  // What is left.
  bool decoding_ = false;
  v1::DequantizeResponse response_;
  Budget::Charge charge_;
};

}  // namespace

std::unique_ptr<Handler> HandleDequantize(Rpc& rpc) {
  return std::make_unique<DequantizeHandler>(rpc);
}

}  // namespace qlinear
