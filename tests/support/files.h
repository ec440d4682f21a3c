#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace qlinear::test {

namespace fs = std::filesystem;

// Both are found from the running program, so a bundle works wherever it is.
fs::path Program(std::string_view name);
fs::path Checkpoints();

std::vector<std::string> CheckpointNames();
inline fs::path ModelOf(std::string_view checkpoint) {
  return Checkpoints() / checkpoint / "model";
}

std::string ReadFile(const fs::path& path);
// Creates the folders that it needs, and replaces any old file in one step.
fs::path WriteFile(const fs::path& path, std::string_view contents);

class TempDir {
 public:
  TempDir();
  TempDir(const TempDir&) = delete;
  ~TempDir() { fs::remove_all(path_); }

  const fs::path& path() const { return path_; }
  fs::path operator/(const fs::path& name) const { return path_ / name; }

 private:
  fs::path path_;
};

}  // namespace qlinear::test
