// Cuts a call into calls of fewer rows, and joins their results.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "qlinear/v1/linear.pb.h"

namespace qlinear {

const v1::Tensor& InputOf(const v1::Call& call);
const v1::Origin& OriginOf(const v1::Result& result);

// 0 unless the data, scales and routing divide into that many rows. The server says what is wrong.
int64_t CountRows(const v1::Call& call);

// Thread-safe. It ends with ABORTED if its pieces meet different weights.
class SplitCall {
 public:
  struct Plan {
    int64_t rows_per_piece = 0;
    int pieces_at_once = 1;
  };

  struct Piece {
    int64_t first_row = 0;
    v1::Call call;
  };

  // CountRows must be positive.
  SplitCall(std::shared_ptr<const v1::Call> whole, Plan plan);

  // Empty while enough are on their way, and at the end.
  std::optional<Piece> NextPiece();
  // True once the result is complete.
  bool AddResult(int64_t first_row, v1::Result& piece);
  v1::Result& result() { return result_; }

 private:
  v1::Call Cut(int64_t first_row, int64_t rows) const;
  void Append(v1::Result& piece);

  const std::shared_ptr<const v1::Call> whole_;
  const int64_t rows_;
  const Plan plan_;

  std::mutex mutex_;
  int64_t sent_rows_ = 0;
  int64_t joined_rows_ = 0;
  std::map<int64_t, v1::Result> early_;  // By first row: those that have overtaken another.
  v1::Result result_;
};

}  // namespace qlinear
