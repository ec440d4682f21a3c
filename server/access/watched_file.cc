#include "server/access/watched_file.h"

#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/token_file.h"

namespace qlinear {

WatchedFile::WatchedFile(std::string path, IsWhole is_whole)
    : path_(std::move(path)),
      is_whole_(is_whole),
      is_pipe_(!std::filesystem::is_regular_file(path_)),
      text_(ReadSmallFile(path_)) {}

bool WatchedFile::Reload() {
  constexpr Duration kGrace = std::chrono::seconds(3);
  if (is_pipe_) return false;
  std::string text;
  Catch([&] { text = ReadSmallFile(path_); }).IgnoreError();
  if (is_whole_(text)) {
    broken_since_.reset();
  } else if (!broken_since_) {
    broken_since_ = Clock::now();
    Log(Level::kError, "missing, empty or cut short: what it lacks is about to lose access",
        {{"file", path_}});
  }
  if (text == text_ || (broken_since_ && Clock::now() - *broken_since_ < kGrace)) return false;
  text_ = std::move(text);
  return true;
}

}  // namespace qlinear
