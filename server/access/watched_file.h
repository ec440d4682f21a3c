#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"

namespace qlinear {

// A file that grants access, and that people edit while the server runs.
class WatchedFile {
 public:
  using IsWhole = bool (*)(std::string_view text);

  // Throws if it cannot be read. A pipe is read this once.
  WatchedFile(std::string path, IsWhole is_whole);

  const std::string& path() const { return path_; }
  const std::string& text() const { return text_; }
  // True if the text has changed. A file that is not whole may be half-written, so it counts only
  // after a few seconds. One that cannot be read counts as empty.
  bool Reload();

 private:
  std::string path_;
  IsWhole is_whole_;
  bool is_pipe_;
  std::string text_;
  std::optional<Time> broken_since_;
};

}  // namespace qlinear
