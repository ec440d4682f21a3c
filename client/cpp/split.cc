#include "client/cpp/split.h"

#include <algorithm>
#include <utility>

namespace qlinear {
namespace {

v1::Tensor& MutableInputOf(v1::Call& call) {
  return call.has_gemv() ? *call.mutable_gemv()->mutable_input()
                         : *call.mutable_feed_forward()->mutable_input();
}

void AppendRows(v1::Tensor& rows, v1::Tensor& to) {
  if (to.shape_size() != 2 || rows.shape_size() != 2) return to.Swap(&rows);
  to.set_shape(0, to.shape(0) + rows.shape(0));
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

SplitCall::SplitCall(v1::Call whole, int64_t rows_per_piece)
    : rows_(CountRows(whole)), rows_per_piece_(rows_per_piece), pattern_(std::move(whole)) {
  v1::Tensor& input = MutableInputOf(pattern_);
  data_.mutable_input()->mutable_data()->swap(*input.mutable_data());
  data_.mutable_input()->mutable_row_scales()->Swap(input.mutable_row_scales());
  if (pattern_.has_gemv()) return;
  data_.mutable_expert_ids()->Swap(pattern_.mutable_feed_forward()->mutable_expert_ids());
  data_.mutable_expert_weights()->Swap(pattern_.mutable_feed_forward()->mutable_expert_weights());
}

v1::Call SplitCall::NextPiece() {
  const int64_t first = next_row_;
  next_row_ = std::min(first + rows_per_piece_, rows_);
  const auto cut = [&]<typename Items>(const Items& all, Items* piece) {
    const int64_t per_row = std::ssize(all) / rows_;
    *piece = Items(all.begin() + first * per_row, all.begin() + next_row_ * per_row);
  };
  v1::Call piece = pattern_;
  v1::Tensor& input = MutableInputOf(piece);
  input.set_shape(0, next_row_ - first);
  cut(data_.input().data(), input.mutable_data());
  cut(data_.input().row_scales(), input.mutable_row_scales());
  if (piece.has_feed_forward()) {
    cut(data_.expert_ids(), piece.mutable_feed_forward()->mutable_expert_ids());
    cut(data_.expert_weights(), piece.mutable_feed_forward()->mutable_expert_weights());
  }
  return piece;
}

void SplitCall::AddResult(v1::Result& piece) {
  if (piece.code() != 0) {
    result_ = std::move(piece);
    return;
  }
  const v1::Origin origin = OriginOf(piece);
  if (result_.response_case() != v1::Result::RESPONSE_NOT_SET &&
      OriginOf(result_).fingerprint() != origin.fingerprint()) {
    next_row_ = 0;  // The model was replaced, and no result may mix two.
    result_.Clear();
  } else if (piece.has_feed_forward()) {
    *result_.mutable_feed_forward()->mutable_origin() = origin;
    AppendRows(*piece.mutable_feed_forward()->mutable_output(),
               *result_.mutable_feed_forward()->mutable_output());
  } else {
    *result_.mutable_gemv()->mutable_origin() = origin;
    auto& outputs = *result_.mutable_gemv()->mutable_outputs();
    for (int i = 0; i < piece.gemv().outputs_size(); ++i) {
      AppendRows(*piece.mutable_gemv()->mutable_outputs(i),
                 i < outputs.size() ? outputs[i] : *outputs.Add());
    }
  }
}

}  // namespace qlinear
