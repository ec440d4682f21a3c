#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/mutex.h"
#include "server/access/watched_file.h"

namespace qlinear {

// The tokens of one file, compared as digests so that it takes constant time. Thread-safe.
class TokenSet {
 public:
  explicit TokenSet(std::string path);

  bool Contains(std::string_view token) const;
  // Leaves out lines that are no token. Called by one thread.
  void Reload();

 private:
  using Digest = std::array<uint8_t, 32>;

  static Digest DigestOf(std::string_view token);
  void Replace(const std::vector<std::string>& tokens);

  WatchedFile file_;
  mutable Mutex mutex_;
  std::vector<Digest> digests_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace qlinear
