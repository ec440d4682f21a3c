#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/mutex.h"

namespace qlinear {

// The files that were opened, as they were then. Thread-safe.
class Journal {
 public:
  void Note(const std::filesystem::path& path, const struct stat& status);
  // Fails with ABORTED if one has been written, replaced or removed since.
  void ExpectUnchanged() const;

 private:
  // The change time also moves when a tool sets the modification time back.
  using Stamp = std::tuple<ino_t, off_t, time_t, int64_t>;
  static Stamp StampOf(const struct stat& status);

  mutable Mutex mutex_;
  std::vector<std::pair<std::filesystem::path, Stamp>> files_ ABSL_GUARDED_BY(mutex_);
};

// The folder that files must lie under, once links are resolved. By default, anywhere will do.
class Root {
 public:
  Root() = default;
  explicit Root(const std::filesystem::path& folder);

  const std::filesystem::path& folder() const { return folder_; }
  // Fails with PERMISSION_DENIED, whether or not the path exists.
  void ExpectInside(const std::filesystem::path& path) const;
  // The same root, but the files that are opened under it go into `journal`.
  Root NotingIn(Journal& journal) const;

 private:
  friend class File;

  std::filesystem::path folder_;
  Journal* journal_ = nullptr;
};

// An open regular file. It is read with pread, because touching a mapped file that someone has
// truncated kills the process. Thread-safe.
class File {
 public:
  File(std::filesystem::path path, const Root& root);

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return size_; }

  void Read(int64_t offset, std::span<uint8_t> to) const;
  std::string ReadText(int64_t offset, int64_t bytes) const;

  template <typename... Args>
  [[noreturn]] void Refuse(fmt::format_string<Args...> format, Args&&... args) const {
    Fail(Code::kInvalidArgument, "{}: {}", path_.string(),
         fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  std::filesystem::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream_;  // Only for its descriptor.
  int64_t size_ = 0;
};

// The files in `folder` whose names end in `suffix`, sorted. Hidden ones are left out.
std::vector<std::filesystem::path> FilesEndingIn(const std::filesystem::path& folder,
                                                 std::string_view suffix);

// For "name-00002-of-00003.ext", the paths of all three parts. For another name, only itself.
std::vector<std::filesystem::path> AllPartsOf(const std::filesystem::path& path);

}  // namespace qlinear
