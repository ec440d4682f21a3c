// Cuts a call into calls of fewer rows, and joins their results.
#pragma once

#include <cstdint>

#include "qlinear/v1/linear.pb.h"

namespace qlinear {

const v1::Tensor& InputOf(const v1::Call& call);
const v1::Origin& OriginOf(const v1::Result& result);

// 0 unless the data, scales and routing divide into that many rows. The server says what is wrong.
int64_t CountRows(const v1::Call& call);

class SplitCall {
 public:
  // CountRows must be positive.
  SplitCall(v1::Call whole, int64_t rows_per_piece);

  bool finished() const { return next_row_ == rows_ || result_.code() != 0; }
  v1::Call NextPiece();
  void AddResult(v1::Result& piece);
  v1::Result& result() { return result_; }

 private:
  const int64_t rows_;
  const int64_t rows_per_piece_;
  int64_t next_row_ = 0;
  v1::Call pattern_;             // The call without anything that has rows.
  v1::FeedForwardRequest data_;  // The rest.
  v1::Result result_;
};

}  // namespace qlinear
