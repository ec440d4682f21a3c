#include "storage/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <regex>
#include <system_error>

namespace qlinear {

namespace fs = std::filesystem;

Journal::Stamp Journal::StampOf(const struct stat& status) {
  return {status.st_ino, status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec};
}

void Journal::Note(const fs::path& path, const struct stat& status) {
  const Lock lock(mutex_);
  files_.emplace_back(path, StampOf(status));
}

void Journal::ExpectUnchanged() const {
  const Lock lock(mutex_);
  for (const auto& [path, stamp] : files_) {
    if (struct stat status{}; stat(path.c_str(), &status) != 0 || StampOf(status) != stamp) {
      Fail(Code::kAborted, "{}: it changed during the load", path.string());
    }
  }
}

Root::Root(const fs::path& folder) {
  Require(fs::is_directory(folder), "{}: not a folder", folder.string());
  folder_ = fs::canonical(folder);
}

void Root::ExpectInside(const fs::path& path) const {
  if (folder_.empty()) return;
  std::error_code failure;  // Leaves the result empty, which is outside.
  const fs::path resolved = fs::weakly_canonical(path, failure);
  if (std::ranges::mismatch(folder_, resolved).in1 != folder_.end()) {
    Fail(Code::kPermissionDenied, "{} leads outside the model root", Quoted(path.string()));
  }
}

Root Root::NotingIn(Journal& journal) const {
  Root root = *this;
  root.journal_ = &journal;
  return root;
}

File::File(fs::path path, const Root& root)
    : path_(std::move(path)), stream_(nullptr, std::fclose) {
  root.ExpectInside(path_);
  // O_NONBLOCK, so that a FIFO is refused instead of waited for.
  const int descriptor = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    const int cause = errno;
    if (struct stat status{}; cause == EACCES && stat(path_.c_str(), &status) == 0) {
      Fail(Code::kFailedPrecondition,
           "{}: user {} cannot read it, since user {} owns it with mode {:04o}. Run chmod a+r on "
           "it, "
           "or run as its owner",
           path_.string(), geteuid(), status.st_uid, status.st_mode & ALLPERMS);
    }
    Fail(cause == ENOENT ? Code::kNotFound : Code::kFailedPrecondition, "{}: {}", path_.string(),
         std::generic_category().message(cause));
  }
  stream_.reset(fdopen(descriptor, "r"));
  // Again for what was really opened, in case a link changed in between.
  root.ExpectInside(fmt::format("/proc/self/fd/{}", descriptor));
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) Refuse("not a regular file");
  size_ = status.st_size;
  if (root.journal_ != nullptr) root.journal_->Note(path_, status);
}

void File::Read(int64_t offset, std::span<uint8_t> to) const {
  while (!to.empty()) {
    const ssize_t count = pread(fileno(stream_.get()), to.data(), to.size(), offset);
    if (count == 0) Refuse("the file is truncated: it ends before byte {}", offset + to.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) Refuse("{}", std::generic_category().message(errno));
    offset += count;
    to = to.subspan(count);
  }
}

std::string File::ReadText(int64_t offset, int64_t bytes) const {
  std::string text(bytes, '\0');
  Read(offset, {reinterpret_cast<uint8_t*>(text.data()), text.size()});
  return text;
}

std::vector<fs::path> FilesEndingIn(const fs::path& folder, std::string_view suffix) {
  std::vector<fs::path> paths;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(suffix) && !name.starts_with('.')) paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

std::vector<fs::path> AllPartsOf(const fs::path& path) {
  static const std::regex kPart(R"((.*-)(\d{5})(-of-0(\d{4})\.\w+))");
  const std::string name = path.filename();
  std::smatch match;
  if (!std::regex_match(name, match, kPart)) return {path};
  const auto part = [&](int number) {
    return path.parent_path() / fmt::format("{}{:05}{}", match.str(1), number, match.str(3));
  };
  // Some releases count from 0.
  std::vector<fs::path> paths;
  for (int i = fs::exists(part(0)) ? 0 : 1; i <= std::stoi(match[4]); ++i) paths.push_back(part(i));
  return paths;
}

}  // namespace qlinear
