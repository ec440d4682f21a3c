#include "client/cpp/split.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/memory.h"
#include "proto/wire.h"

namespace qlinear {
namespace {

void AppendRows(const v1::Tensor& rows, int64_t total_rows, v1::Tensor& to) {
  if (to.shape().empty() && rows.shape_size() == 2 && rows.shape(0) > 0) {
    to.set_dtype(rows.dtype());
    to.add_shape(total_rows);
    to.add_shape(rows.shape(1));
    Reserve(*to.mutable_data(), rows.data().size() / rows.shape(0) * total_rows);
  }
  to.mutable_data()->append(rows.data());
}

}  // namespace

const v1::Tensor& InputOf(const v1::Call& call) {
  return call.has_gemv() ? call.gemv().input() : call.feed_forward().input();
}

const v1::Origin& OriginOf(const v1::Result& result) {
  return result.has_gemv() ? result.gemv().origin() : result.feed_forward().origin();
}

int64_t CountRows(const v1::Call& call) {
  const v1::Tensor& input = InputOf(call);
  if (input.shape_size() != 2 || input.shape(0) <= 0) return 0;
  const auto divides = [&](const auto& items) { return std::ssize(items) % input.shape(0) == 0; };
  const bool whole = divides(input.data()) && divides(input.row_scales()) &&
                     divides(call.feed_forward().expert_ids()) &&
                     divides(call.feed_forward().expert_weights());
  return whole ? input.shape(0) : 0;
}

SplitCall::SplitCall(std::shared_ptr<const v1::Call> whole, Plan plan)
    : whole_(std::move(whole)), rows_(CountRows(*whole_)), plan_(plan) {}

std::optional<SplitCall::Piece> SplitCall::NextPiece() {
  const std::lock_guard lock(mutex_);
  const bool enough = sent_rows_ - joined_rows_ >= plan_.pieces_at_once * plan_.rows_per_piece;
  if (enough || sent_rows_ == rows_ || result_.code() != 0) return std::nullopt;
  const int64_t first =
      std::exchange(sent_rows_, std::min(sent_rows_ + plan_.rows_per_piece, rows_));
  return Piece{first, Cut(first, sent_rows_ - first)};
}

v1::Call SplitCall::Cut(int64_t first_row, int64_t rows) const {
  const auto cut = [&]<typename Items>(const Items& all) {
    const int64_t per_row = std::ssize(all) / rows_;
    return Items(all.begin() + first_row * per_row, all.begin() + (first_row + rows) * per_row);
  };
  const auto fill = [&](const auto& whole, auto& piece) {
    piece.set_model(whole.model());
    piece.set_activation(whole.activation());
    piece.set_output_dtype(whole.output_dtype());
    v1::Tensor& input = *piece.mutable_input();
    input.set_dtype(whole.input().dtype());
    input.add_shape(rows);
    input.add_shape(whole.input().shape(1));
    *input.mutable_data() = cut(whole.input().data());
    *input.mutable_row_scales() = cut(whole.input().row_scales());
  };
  v1::Call call;
  call.set_fingerprint(whole_->fingerprint());
  if (whole_->has_gemv()) {
    fill(whole_->gemv(), *call.mutable_gemv());
    *call.mutable_gemv()->mutable_layers() = whole_->gemv().layers();
    return call;
  }
  const v1::FeedForwardRequest& whole = whole_->feed_forward();
  v1::FeedForwardRequest& piece = *call.mutable_feed_forward();
  fill(whole, piece);
  piece.set_block(whole.block());
  *piece.mutable_expert_ids() = cut(whole.expert_ids());
  *piece.mutable_expert_weights() = cut(whole.expert_weights());
  return call;
}

bool SplitCall::AddResult(int64_t first_row, v1::Result& piece) {
  const std::lock_guard lock(mutex_);
  early_.emplace(first_row, std::move(piece));
  while (auto next = early_.extract(joined_rows_)) {
    if (result_.code() == 0) Append(next.mapped());
    joined_rows_ = std::min(joined_rows_ + plan_.rows_per_piece, rows_);
  }
  return joined_rows_ == (result_.code() == 0 ? rows_ : sent_rows_);
}

void SplitCall::Append(v1::Result& piece) {
  if (piece.code() != 0) {
    result_ = std::move(piece);
    if (joined_rows_ > 0 && result_.code() == grpc::OUT_OF_RANGE) {
      *result_.mutable_message() += fmt::format(", counting from row {}", joined_rows_);
    }
  } else if (joined_rows_ > 0 && OriginOf(result_).fingerprint() != OriginOf(piece).fingerprint()) {
    SetStatus(result_, absl::AbortedError("the weights changed during the call"));
  } else if (piece.has_feed_forward()) {
    *result_.mutable_feed_forward()->mutable_origin() = OriginOf(piece);
    AppendRows(piece.feed_forward().output(), rows_,
               *result_.mutable_feed_forward()->mutable_output());
  } else {
    *result_.mutable_gemv()->mutable_origin() = OriginOf(piece);
    auto& outputs = *result_.mutable_gemv()->mutable_outputs();
    for (int i = 0; i < piece.gemv().outputs_size(); ++i) {
      AppendRows(piece.gemv().outputs(i), rows_, i < outputs.size() ? outputs[i] : *outputs.Add());
    }
  }
}

}  // namespace qlinear
