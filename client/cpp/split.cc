#include "client/cpp/split.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace qlinear {
namespace {

// The server counts rows from the start of a piece, and the caller from the start of its call.
void Renumber(int64_t first_row, std::string& message) {
  constexpr std::string_view kBefore = "input row ";
  const size_t found = message.find(kBefore);
  if (found == std::string::npos) return;
  const char* digits = &message[found + kBefore.size()];
  int row = 0;
  const char* end = std::from_chars(digits, message.data() + message.size(), row).ptr;
  message.replace(found + kBefore.size(), end - digits, std::to_string(first_row + row));
}

}  // namespace

int64_t CountRows(const v1::Call& call, std::span<const uint8_t> input) {
  const v1::Tensor& tensor = InputOf(call);
  if (tensor.shape_size() != 2 || tensor.shape(0) <= 0 || input.empty()) return 0;
  const auto divides = [&](const auto& items) { return std::ssize(items) % tensor.shape(0) == 0; };
  const bool whole = divides(input) && divides(tensor.row_scales()) &&
                     divides(call.feed_forward().expert_ids()) &&
                     divides(call.feed_forward().expert_weights());
  return whole ? tensor.shape(0) : 0;
}

SplitCall::SplitCall(Part whole, int64_t rows_per_piece, int pieces_at_once)
    : whole_(std::move(whole)), rows_per_piece_(rows_per_piece), pieces_at_once_(pieces_at_once) {
  std::ignore = request_.ParseFromString(
      std::string(FieldStart(whole_.field_number(), whole_.request.size()).text())
          .append(whole_.request));
}

std::optional<SplitCall::Piece> SplitCall::NextPiece() {
  Lock lock(mutex_);
  if (open_pieces_ == pieces_at_once_ || sent_rows_ == whole_.rows || has_failed_)
    return std::nullopt;
  ++open_pieces_;
  const int64_t rows = std::min(rows_per_piece_, whole_.rows - sent_rows_);
  const int64_t first = std::exchange(sent_rows_, sent_rows_ + rows);
  lock.Release();
  return Cut(first, rows);
}

// Only the fields that go by rows are named here. All others are copied as they are.
SplitCall::Piece SplitCall::Cut(int64_t first_row, int64_t rows) const {
  const auto keep_rows = [&](auto& items) {
    const int64_t per_row = items.size() / whole_.rows;
    items.Truncate((first_row + rows) * per_row);
    items.erase(items.begin(), items.begin() + first_row * per_row);
  };
  v1::Call call = request_;
  MutableInputOf(call).set_shape(0, rows);
  keep_rows(*MutableInputOf(call).mutable_row_scales());
  if (call.has_feed_forward()) {
    keep_rows(*call.mutable_feed_forward()->mutable_expert_ids());
    keep_rows(*call.mutable_feed_forward()->mutable_expert_weights());
  }

  Piece piece{first_row, whole_, std::make_unique<std::string>(EncodeWithoutData(call))};
  const int64_t row_bytes = std::ssize(whole_.input) / whole_.rows;
  piece.part.request = *piece.request;
  piece.part.input = whole_.input.subspan(first_row * row_bytes, rows * row_bytes);
  piece.part.rows = rows;
  piece.part.alone = false;
  return piece;
}

std::optional<Reply> SplitCall::Add(int64_t first_row, Reply& piece) {
  const Lock lock(mutex_);
  const absl::Status status = Catch([&] {
    mutex_.AssertHeld();
    if (!has_failed_ && piece.ok()) Place(first_row, piece);
  });
  if (!status.ok()) piece = Reply::Failure(status);
  if (!piece.ok() && !std::exchange(has_failed_, true)) {
    if (piece.code() == Code::kOutOfRange) Renumber(first_row, *piece.result.mutable_message());
    reply_ = std::move(piece);
  }
  const bool is_over = --open_pieces_ == 0 && (has_failed_ || sent_rows_ == whole_.rows);
  return is_over ? std::move(reply_) : std::nullopt;
}

void SplitCall::Place(int64_t first_row, Reply& piece) {
  const int64_t rows = std::min(rows_per_piece_, whole_.rows - first_row);
  const std::vector<Buffer> data = piece.TakeData();
  if (!reply_) {
    for (size_t i = 0; v1::Tensor* output : OutputsOf(reply_.emplace(Reply{piece.result}).result)) {
      ExpectWellFormed(output->shape_size() == 2);
      output->set_shape(0, whole_.rows);
      Allocate(*output, data[i++].bytes.size() / rows * whole_.rows);
    }
  }
  if (OriginOf(reply_->result).fingerprint() != OriginOf(piece.result).fingerprint())
    Fail(Code::kAborted, "the weights changed during the call");

  const auto outputs = OutputsOf(reply_->result);
  ExpectWellFormed(outputs.size() == data.size());
  for (size_t i = 0; i < data.size(); ++i) {
    std::string& whole = *outputs[i]->mutable_data();
    const size_t row_bytes = whole.size() / whole_.rows;
    ExpectWellFormed(data[i].bytes.size() == rows * row_bytes);
    std::ranges::copy(data[i].bytes, reinterpret_cast<uint8_t*>(&whole[first_row * row_bytes]));
  }
}

}  // namespace qlinear
