#include "server/checkpoint/checkpoint.h"

#include <absl/strings/ascii.h>

#include <optional>
#include <utility>

#include "server/checkpoint/gguf.h"
#include "server/checkpoint/safetensors.h"
#include "server/checkpoint/unpack.h"

namespace qlinear {
namespace {

namespace fs = std::filesystem;

// In the Hugging Face cache, a model's folder leads to the snapshot of its main branch.
fs::path FollowCacheReference(const fs::path& path, const Root& root) {
  if (!fs::exists(path / "refs/main")) return path;
  const File reference(path / "refs/main", root);
  std::string revision = reference.ReadText(0, std::min<int64_t>(reference.size(), 256));
  absl::StripAsciiWhitespace(&revision);
  return path / "snapshots" / revision;
}

// The GGUF file that `path` stands for, if any.
std::optional<fs::path> FindGguf(const fs::path& path, const Root& root) {
  if (!fs::is_directory(path)) return IsGguf(path, root) ? std::optional(path) : std::nullopt;
  const std::vector<fs::path> files = FilesEndingIn(path, ".gguf");
  if (files.empty() || !FilesEndingIn(path, ".safetensors").empty()) return std::nullopt;
  Require(files.size() <= AllPartsOf(files.front()).size(),
          "{}: the folder has {} GGUF files, so name the one to load", path.string(), files.size());
  return files.front();
}

QuantizedMatrix ReadDense(const Tensor& weight, Orientation orientation) {
  const auto [rows, columns] = weight.MatrixShape(weight.dtype);
  if (orientation == Orientation::kUnknown) {
    weight.Refuse("nothing in the checkpoint says whether it is stored as [out, in] or [in, out]");
  }
  if (orientation == Orientation::kOutIn) {
    return QuantizedMatrix::Dense(rows, columns, weight.ReadFloats());
  }
  return QuantizedMatrix::Dense(columns, rows, Transposed(weight.ReadFloats(), rows, columns));
}

QuantizedMatrix WithBias(QuantizedMatrix matrix, LayerTensors& tensors) {
  if (const Tensor* bias = tensors.TakeOptional("bias")) {
    matrix.bias = bias->ExpectShape({matrix.rows}).ReadFloats().Widened();
  }
  tensors.ExpectAllTaken();
  return matrix;
}

}  // namespace

Checkpoint::Checkpoint(const fs::path& path, const Root& root) {
  root.ExpectInside(path);
  const fs::path source = FollowCacheReference(path, root);
  root.ExpectInside(source);
  if (const std::optional<fs::path> file = FindGguf(source, root)) {
    Gguf gguf = OpenGguf(*file, root);
    is_gguf_ = true;
    model_type_ = gguf.architecture;
    read_quantized_ = ReadGgufBlocks;
    contents_ = FindLayers(std::move(gguf.tensors), {.is_gguf = true});
    return;
  }

  const bool is_folder = fs::is_directory(source);
  Tensors tensors = is_folder ? OpenSafetensorsFolder(source, root) : OpenSafetensors(source, root);
  if (is_folder && tensors.empty()) {
    Fail(Code::kNotFound, "{}: no .safetensors or .gguf file (PyTorch's .bin files are not read)",
         source.string());
  }
  const fs::path folder = is_folder ? source : source.parent_path();
  const Config whole = Config::Load(folder / "config.json", root);
  config_ = whole["text_config"].Or(whole);
  model_type_ = config_["model_type"].Or(whole["model_type"]).Keyword();

  const bool ties = config_["tie_word_embeddings"].Or(whole["tie_word_embeddings"]).ValueOr(true);
  contents_ =
      FindLayers(std::move(tensors), {.model_type = model_type_, .ties_head = whole && ties});

  // A scheme that is refused may have changed the dense layers too, so none of them is served.
  const absl::Status scheme = Catch([&] { read_quantized_ = ChooseScheme(folder, root, whole); });
  const auto quantized =
      std::ranges::find_if_not(layers(), &LayerTensors::IsDense, &StoredLayer::tensors);
  if (absl::IsInvalidArgument(scheme) && quantized != layers().end())
    quantized->tensors.Refuse("{}", MessageOf(scheme));
  ThrowIfError(scheme);
}

QuantizedMatrix Checkpoint::Read(const StoredLayer& layer) const {
  LayerTensors tensors = layer.tensors;
  return WithBias(tensors.IsDense() ? ReadDense(tensors.Take("weight"), layer.orientation)
                                    : read_quantized_(tensors),
                  tensors);
}

QuantizedMatrix Checkpoint::ReadOutline(const StoredLayer& layer) {
  LayerTensors tensors = layer.tensors;
  const Tensor& weight = tensors.Take("weight");
  const auto [rows, columns] = weight.MatrixShape(weight.dtype);
  return WithBias(QuantizedMatrix::Dense(rows, columns, weight.Rows(0, 0).ReadFloats()), tensors);
}

}  // namespace qlinear
