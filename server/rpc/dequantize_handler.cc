#include <algorithm>
#include <deque>
#include <mutex>
#include <optional>
#include <utility>

#include "server/rpc/describe.h"
#include "server/rpc/handlers.h"
#include "server/rpc/parse.h"
#include "server/rpc/validation.h"

namespace qlinear {
namespace {

// Decodes messages while earlier ones are sent. A client that stops reading holds only those.
class DequantizeHandler final : public Handler {
 public:
  using Handler::Handler;

  void OnMessage(grpc::ByteBuffer& message) override {
    v1::DequantizeRequest request;
    ParseRequest(message, request);
    const std::lock_guard lock(mutex_);
    range_ = PrepareDequantize(request, rpc_.server().registry, rpc_.fingerprint());
    rpc_.CheckJoins(*range_.model);
    if (!range_.pieces.empty()) return DecodeMore();
    rpc_.Finish(absl::OkStatus(), {.model = range_.model->name()}, {Encode(StartResponse(0, 0))});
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
  static constexpr size_t kMessagesAtOnce = 3;

  struct Part {
    v1::DequantizeResponse response;
    Budget::Charge charge;
    std::optional<absl::Status> status;  // Once it is decoded.
  };

  void DecodeMore() {
    while (!range_.pieces.empty() && parts_.size() + rpc_.unsent_messages() < kMessagesAtOnce) {
      if (rpc_.cancelled()) Fail(Code::kCancelled, "the caller has gone");
      DecodeNext();
    }
  }

  void DecodeNext() {
    RowRange::Piece& piece = range_.pieces.front();
    const int64_t row_bytes = int64_t{range_.layer->held_columns()} * SizeOf(range_.type);
    auto rows = static_cast<int>(std::max<int64_t>(kMessageBytes / row_bytes, 1));
    if (rows > kPanelRows) rows -= rows % kPanelRows;
    rows = std::min(rows, piece.count);

    Part& part =
        parts_.emplace_back(Part{StartResponse(piece.first_row, rows),
                                 rpc_.budget().Reserve(rows * row_bytes, Share::kThreeQuarters)});
    rpc_.server().engine.Dequantize(
        *range_.layer, piece.first_held, rows, range_.type,
        *part.response.mutable_rows()->mutable_data(),
        [this, &part, rpc = rpc_.shared_from_this()](const absl::Status& status) {
          rpc->Attempt([&] { OnDecoded(part, status); });
        });
    piece = {piece.first_row + rows, piece.first_held + rows, piece.count - rows};
    if (piece.count == 0) range_.pieces.pop_front();
  }

  v1::DequantizeResponse StartResponse(int first_row, int rows) const {
    const Layer& layer = *range_.layer;
    v1::DequantizeResponse response;
    response.set_first_row(first_row);
    response.set_total_rows(range_.total_rows);
    DescribeOrigin(*range_.model, *response.mutable_origin());
    Describe(*response.mutable_rows(), range_.type, rows, layer.held_columns());
    if (range_.model->shard().count > 1) {
      DescribePart(layer.in_features(), layer.slice.columns, range_.type, *response.mutable_rows());
    }
    return response;
  }

  // Parts leave in order. One that has failed stays first, so none follows it.
  void OnDecoded(Part& part, const absl::Status& status) {
    const std::lock_guard lock(mutex_);
    part.status = status;
    for (; !parts_.empty() && parts_.front().status; parts_.pop_front()) {
      auto& [response, charge, outcome] = parts_.front();
      if (!outcome->ok()) return rpc_.Finish(*outcome, {.model = range_.model->name()});
      rpc_.Write(EncodeReply(response), std::move(charge));
    }
    if (parts_.empty() && range_.pieces.empty())
      rpc_.Finish(status, {.model = range_.model->name()});
    DecodeMore();
  }

  std::mutex mutex_;
  RowRange range_;  // What is left.
  std::deque<Part> parts_;
};

}  // namespace

std::unique_ptr<Handler> HandleDequantize(Rpc& rpc) {
  return std::make_unique<DequantizeHandler>(rpc);
}

}  // namespace qlinear
