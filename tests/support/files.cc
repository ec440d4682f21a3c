#include "tests/support/files.h"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/error.h"

namespace qlinear::test {

fs::path Program(std::string_view name) {
  return fs::canonical("/proc/self/exe").parent_path() / name;
}

fs::path Checkpoints() { return fs::canonical(Program("../share/qlinear/checkpoints")); }

std::vector<std::string> CheckpointNames() {
  std::vector<std::string> names;
  for (const fs::path& path : fs::directory_iterator(Checkpoints()))
    names.push_back(path.filename());
  std::ranges::sort(names);
  return names;
}

std::string ReadFile(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return text.str();
}

fs::path WriteFile(const fs::path& path, std::string_view contents) {
  fs::create_directories(path.parent_path());
  const fs::path partial = path.parent_path() / ".partial";
  Require((std::ofstream(partial, std::ios::binary) << contents).flush().good(), "cannot write {}",
          path.string());
  fs::rename(partial, path);
  return path;
}

TempDir::TempDir() {
  std::string pattern = fs::temp_directory_path() / "qlinear-XXXXXX";
  Require(mkdtemp(pattern.data()) != nullptr, "cannot create {}", pattern);
  path_ = pattern;
}

}  // namespace qlinear::test
