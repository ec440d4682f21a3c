#include "client/cli/replace_file.h"

#include <absl/cleanup/cleanup.h>
#include <unistd.h>

#include <fstream>
#include <random>

#include "base/error.h"

namespace qlinear {

namespace fs = std::filesystem;

void ReplaceFile(const fs::path& path, const std::function<void(std::ostream&)>& write) {
  const auto check = [&](bool succeeded) {
    if (succeeded) return;
    Fail(Code::kFailedPrecondition, "{}: {}", path.string(),
         std::generic_category().message(errno));
  };
  const fs::file_status old = fs::status(path);
  fs::path target = path;
  while (fs::is_symlink(target)) target = target.parent_path() / fs::read_symlink(target);
  check(!fs::exists(old) || access(path.c_str(), W_OK) == 0);

  // A pipe or a device has nothing to lose, and must stay what it is.
  const bool in_place = fs::is_other(old);
  const fs::path draft =
      target.parent_path() / fmt::format(".qlinear-{:x}", std::random_device()());
  std::ofstream out(in_place ? path : draft, std::ios::binary);
  check(out.is_open());
  const absl::Cleanup discard = [&] { unlink(draft.c_str()); };
  if (fs::is_regular_file(old)) fs::permissions(draft, old.permissions());
  write(out);
  out.close();
  check(out.good());
  check(in_place || rename(draft.c_str(), target.c_str()) == 0);
}

}  // namespace qlinear
