#include "server/checkpoint/weight_files.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <utility>

#include "server/checkpoint/gguf.h"
#include "server/checkpoint/pattern.h"
#include "storage/safetensors.h"

namespace qlinear {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr const char* kIndexEnding = ".safetensors.index.json";

// In the Hugging Face cache, a model's folder leads to the snapshot of its main branch.
fs::path FollowCacheReference(const fs::path& path, const Root& root) {
  if (!fs::exists(path / "refs/main")) return path;
  const File reference(path / "refs/main", root);
  std::string revision = reference.ReadText(0, std::min<int64_t>(reference.size(), 256));
  absl::StripAsciiWhitespace(&revision);
  return path / "snapshots" / revision;
}

// In the order in which huggingface_hub asks.
fs::path HubCache() {
  for (const auto& [variable, rest] : {std::pair("HF_HUB_CACHE", ""),
                                       {"HUGGINGFACE_HUB_CACHE", ""},
                                       {"HF_HOME", "hub"},
                                       {"XDG_CACHE_HOME", "huggingface/hub"},
                                       {"HOME", ".cache/huggingface/hub"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != 0) return fs::path(value) / rest;
  }
  return {};
}

class Index {
 public:
  Index(const fs::path& path, const Root& root) : folder_(path.parent_path()) {
    const File file(path, root);
    if (file.size() > kMaxJsonBytes) file.Refuse("too large for an index");
    try {
      nlohmann::json::parse(file.ReadText(0, file.size())).at("weight_map").get_to(file_of_tensor_);
    } catch (const nlohmann::json::exception& error) {
      file.Refuse("expected a weight_map from tensors to files: {}", error.what());
    }
    for (const auto& [tensor, name] : file_of_tensor_) files_.insert(folder_ / name);
  }

  const std::set<fs::path>& files() const { return files_; }

  // As transformers does, it takes what the files hold. The index decides only between twins.
  Tensors Open(const Root& root) const {
    Tensors tensors;
    for (const fs::path& path : files_) {
      for (auto& [name, tensor] : OpenSafetensors(path, root)) {
        const auto listed = file_of_tensor_.find(name);
        const bool wins = listed != file_of_tensor_.end() && folder_ / listed->second == path;
        if (wins || !tensors.contains(name)) tensors.insert_or_assign(name, std::move(tensor));
      }
    }
    return tensors;
  }

 private:
  fs::path folder_;
  std::map<std::string, std::string> file_of_tensor_;
  std::set<fs::path> files_;
};

[[noreturn]] void RefuseTwoSets(const fs::path& one, const fs::path& other) {
  Fail(Code::kInvalidArgument,
       "{}: it holds two sets of weights. Name the one to load, in place of the folder: {} or {}",
       one.parent_path().string(), one.string(), other.string());
}

class Folder {
 public:
  Folder(const fs::path& folder, const Root& root)
      : root_(root), single_(folder / "model.safetensors"), result_{.folder = folder} {}

  WeightFiles Open() && {
    Paths files = FilesEndingIn(result_.folder, ".safetensors");
    const Paths ggufs = FilesEndingIn(result_.folder, ".gguf");
    if (files.empty() && !ggufs.empty()) {
      Require(ggufs.size() <= AllPartsOf(ggufs.front()).size(),
              "{}: the folder has {} GGUF files, so name the one to load", result_.folder.string(),
              ggufs.size());
      return {.folder = result_.folder, .gguf = ggufs.front()};
    }
    std::erase_if(files, [](const fs::path& file) { return file.stem() == "adapter_model"; });
    if (!OpenIndexed()) OpenUnindexed(fs::exists(single_) ? Paths{single_} : files);
    RefuseAnAdapter();
    if (chosen_.empty()) {
      Fail(Code::kNotFound, "{}: no .safetensors or .gguf file (PyTorch's .bin files are not read)",
           result_.folder.string());
    }
    if (!ggufs.empty()) RefuseTwoSets(chosen_, ggufs.front());
    for (const fs::path& file : files) {
      if (!read_.contains(file)) LeaveUnread(file);
    }
    return std::move(result_);
  }

 private:
  bool OpenIndexed() {
    for (const fs::path& path : FilesEndingIn(result_.folder, kIndexEnding)) {
      const Index index(path, root_);
      const auto present = std::ranges::count_if(index.files(), [&](const fs::path& file) {
        root_.ExpectInside(file);
        return fs::exists(fs::symlink_status(file));
      });
      const bool is_whole = present == std::ssize(index.files());
      if (present == 0 || (!is_whole && fs::exists(single_))) {
        if (!is_whole) stale_.insert(index.files().begin(), index.files().end());
        continue;
      }
      if (!chosen_.empty()) RefuseTwoSets(chosen_, path);
      chosen_ = path;
      read_ = index.files();
      result_.tensors = index.Open(root_);
    }
    if (!chosen_.empty() && fs::exists(single_) && !read_.contains(single_))
      RefuseTwoSets(chosen_, single_);
    return !chosen_.empty();
  }

  void OpenUnindexed(const Paths& files) {
    for (const fs::path& file : files) {
      if (read_.contains(file)) continue;
      for (const fs::path& part : AllPartsOf(file)) read_.insert(part);
    }
    for (const fs::path& file : read_) {
      for (auto& [name, tensor] : OpenSafetensors(file, root_)) {
        const auto [twin, is_new] = result_.tensors.try_emplace(name, std::move(tensor));
        if (!is_new) RefuseTwoSets(twin->second.file->path(), file);
      }
    }
    if (!read_.empty()) chosen_ = *read_.begin();
    // With nothing else to load, the missing shard is the cause to report.
    if (chosen_.empty() && !stale_.empty()) OpenSafetensors(*stale_.begin(), root_);
  }

  void RefuseAnAdapter() const {
    for (const char* name : {"adapter_config.json", "adapter_model.safetensors"}) {
      if (!fs::exists(result_.folder / name)) continue;
      Fail(Code::kInvalidArgument, "{}: adapters are not applied. Merge it into its base model{}",
           (result_.folder / name).string(),
           chosen_.empty() ? "" : ", or to serve the base alone, name " + chosen_.string());
    }
  }

  void LeaveUnread(const fs::path& file) {
    const auto is_twin = [&](const auto& entry) { return result_.tensors.contains(entry.first); };
    if (!stale_.contains(file) && std::ranges::any_of(OpenSafetensors(file, root_), is_twin))
      RefuseTwoSets(chosen_, file);
    result_.unread.push_back(file);
  }

  const Root& root_;
  fs::path single_;
  fs::path chosen_;  // What a user would name to get these weights.
  std::set<fs::path> read_;
  std::set<fs::path> stale_;  // The files of an index that has lost some of them.
  WeightFiles result_;
};

}  // namespace

WeightFiles OpenWeightFiles(const fs::path& path, const Root& root) {
  root.ExpectInside(path);
  const fs::path source = FollowCacheReference(path, root);
  root.ExpectInside(source);
  if (fs::is_directory(source)) return Folder(source, root).Open();
  const fs::path folder = source.parent_path();
  if (source.string().ends_with(kIndexEnding))
    return {.folder = folder, .tensors = Index(source, root).Open(root)};
  if (IsGguf(source, root)) return {.folder = folder, .gguf = source};
  return {.folder = folder, .tensors = OpenSafetensors(source, root)};
}

fs::path ResolveHubName(const fs::path& path) {
  static const Pattern kHubName(R"(\w[\w.-]*/\w[\w.-]*(/\w[\w./-]*)?\z)", "a model's name");
  if (fs::exists(path) || !IsValidUtf8(path.string()) || !kHubName.MatchesStartOf(path.string()))
    return path;
  std::vector<std::string> parts = absl::StrSplit(path.string(), absl::MaxSplits('/', 2));
  parts.resize(3);
  const fs::path repository = HubCache() / fmt::format("models--{}--{}", parts[0], parts[1]);
  fs::path found = FollowCacheReference(repository, {}) / parts[2];
  if (fs::exists(repository / "refs/main") && fs::exists(found)) return found;
  Fail(Code::kNotFound,
       "{0}: no such file or folder, and no such model in {1}. To download it, run: hf download "
       "{2}/{3}{4}{5}",
       path.string(), HubCache().string(), parts[0], parts[1], parts[2].empty() ? "" : " ",
       parts[2]);
}

}  // namespace qlinear
