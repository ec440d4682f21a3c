// Cuts a call into calls of fewer rows, and joins their replies.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "base/mutex.h"
#include "client/cpp/part.h"

namespace qlinear {

// 0 unless the data, scales and routing divide into that many rows. The server says what is wrong.
int64_t CountRows(const v1::Call& call, std::span<const uint8_t> input);

// Thread-safe. It ends with ABORTED if its pieces meet different weights.
class SplitCall {
 public:
  struct Piece {
    int64_t first_row = 0;
    Part part;
    std::unique_ptr<std::string> request;  // Which the part points to.
  };

  SplitCall(Part whole, int64_t rows_per_piece, int pieces_at_once);

  // Empty while enough are on their way, and at the end.
  std::optional<Piece> NextPiece();
  // Returns the whole reply once it is complete.
  std::optional<Reply> Add(int64_t first_row, Reply& piece);

 private:
  Piece Cut(int64_t first_row, int64_t rows) const;
  void Place(int64_t first_row, Reply& piece) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Part whole_;
  const int64_t rows_per_piece_;
  const int pieces_at_once_;
  v1::Call request_;  // The whole one, without its data.

  Mutex mutex_;
  int64_t sent_rows_ ABSL_GUARDED_BY(mutex_) = 0;
  int open_pieces_ ABSL_GUARDED_BY(mutex_) = 0;
  std::optional<Reply> reply_ ABSL_GUARDED_BY(mutex_);
  bool has_failed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace qlinear
