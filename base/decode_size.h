#pragma once

#include <cstdint>

#include "base/arithmetic.h"

namespace qlinear {

inline constexpr int kMaxDecodeRows = 16;
inline constexpr int64_t kMaxDecodeBytes = kMiB;

// Decode calls wait behind no larger one, in the client or the server. `bytes` counts the input and
// the reply.
constexpr bool IsDecodeSize(int64_t rows, int64_t bytes) {
  return rows <= kMaxDecodeRows && bytes <= kMaxDecodeBytes;
}

}  // namespace qlinear
