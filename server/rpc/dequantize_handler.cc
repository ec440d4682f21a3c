#include <algorithm>
#include <mutex>
#include <utility>

#include "server/rpc/describe.h"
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
    rpc_.CheckJoins(*range_.model);
    if (!range_.pieces.empty()) return DecodeMore();
    StartResponse(0, 0);
    rpc_.Finish(absl::OkStatus(), {.model = range_.model->name()}, EncodeReply(response_));
  }

  // On a worker, because another may hold the lock while it writes.
  void OnWritten() override {
    rpc_.Offload([this] {
      const std::lock_guard lock(mutex_);
      DecodeMore();
    });
  }

 private:
  // One row alone can be larger, but stays under the 4 MiB that clients accept by default.
  static constexpr int64_t kMessageBytes = kMiB;

  void DecodeMore() {
    if (decoding_ || range_.pieces.empty() || rpc_.unsent_messages() > 1) return;
    if (rpc_.cancelled()) Fail(Code::kCancelled, "the caller has gone");
    RowRange::Piece& piece = range_.pieces.front();
    const int64_t row_bytes = int64_t{range_.layer->held_columns()} * SizeOf(range_.type);
    auto rows = static_cast<int>(std::max<int64_t>(kMessageBytes / row_bytes, 1));
    if (rows > kPanelRows) rows -= rows % kPanelRows;
    rows = std::min(rows, piece.count);
    charge_ = rpc_.budget().Reserve(rows * row_bytes);

    StartResponse(piece.first_row, rows);
    decoding_ = true;
    rpc_.server().engine.Dequantize(
        *range_.layer, piece.first_held, rows, range_.type,
        *response_.mutable_rows()->mutable_data(),
        [this, rpc = rpc_.shared_from_this()](const absl::Status& status) {
          rpc->Attempt([&] { Send(status); });
        });
    piece = {piece.first_row + rows, piece.first_held + rows, piece.count - rows};
    if (piece.count == 0) range_.pieces.pop_front();
  }

  void StartResponse(int first_row, int rows) {
    const Layer& layer = *range_.layer;
    response_.Clear();
    response_.set_first_row(first_row);
    response_.set_total_rows(range_.total_rows);
    DescribeOrigin(*range_.model, *response_.mutable_origin());
    Describe(*response_.mutable_rows(), range_.type, rows, layer.held_columns());
    if (range_.model->shard().count == 1) return;
    DescribePart(layer.in_features(), layer.slice.columns, range_.type, *response_.mutable_rows());
  }

  void Send(const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    if (!status.ok()) return rpc_.Finish(status, {.model = range_.model->name()});
    Encoded message = EncodeReply(response_);
    Budget::Charge charge = std::move(charge_);
    if (range_.pieces.empty()) {
      return rpc_.Finish(status, {.model = range_.model->name()}, std::move(message),
                         std::move(charge));
    }
    decoding_ = false;
    DecodeMore();  // First, so that another worker is at it while this one writes.
    rpc_.Write(std::move(message), std::move(charge));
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
