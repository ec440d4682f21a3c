#include "server/checkpoint/checkpoint.h"

#include <algorithm>
#include <utility>

#include "server/checkpoint/gguf.h"
#include "server/checkpoint/weight_files.h"
#include "storage/unpack.h"

namespace qlinear {
namespace {

QuantizedMatrix Transposed(QuantizedMatrix matrix, const LayerTensors& layer) {
  if (!matrix.group_of_column.empty()) layer.Refuse("it is both reordered and stored as [in, out]");
  for (Bytes* grid : {&matrix.scales.bytes, &matrix.zeros, &matrix.offsets.bytes}) {
    if (!grid->empty())
      *grid = qlinear::Transposed(*grid, matrix.row_groups(), matrix.column_groups());
  }
  matrix.codes = qlinear::Transposed(matrix.codes, matrix.rows, matrix.columns);
  std::swap(matrix.rows, matrix.columns);
  std::swap(matrix.group_rows, matrix.group_columns);
  return matrix;
}

QuantizedMatrix WithBias(QuantizedMatrix matrix, LayerTensors& tensors) {
  if (const Tensor* bias = tensors.TakeOptional("bias")) {
    matrix.bias = bias->ExpectShape({matrix.rows}).ReadFloats().Widened();
  }
  tensors.ExpectAllTaken();
  return matrix;
}

// OpenAI's own gpt-oss files name no type.
Config LoadModelConfig(const WeightFiles& files, const Root& root) {
  const std::filesystem::path path = files.folder / "config.json";
  Config config = Config::Load(path, root);
  const bool is_openai =
      !config["model_type"] && std::ranges::any_of(files.tensors, [](const auto& entry) {
        return entry.first.ends_with(".mlp1_bias");
      });
  if (!is_openai) return config;
  return Config::Parse(fmt::format(R"({{"model_type": "gpt_oss", "swiglu_limit": {}}})",
                                   config["swiglu_limit"].ValueOr(7.0)),
                       path);
}

}  // namespace

Checkpoint::Checkpoint(const std::filesystem::path& path, const Root& root) {
  WeightFiles files = OpenWeightFiles(path, root);
  if (!files.gguf.empty()) {
    Gguf gguf = OpenGguf(files.gguf, root);
    config_ = gguf.config;
    scheme_ = {ReadGgufLayer, Writer::kGguf};
    tensors_ = std::move(gguf.tensors);
    contents_ = FindLayers(tensors_, {.model = config_, .is_gguf = true});
    return;
  }

  unread_files_ = std::move(files.unread);
  config_ = LoadModelConfig(files, root);
  const char* key = "tie_word_embeddings";
  const bool ties = config_ && config_["text_config"][key].Or(config_[key]).ValueOr(true);
  contents_ = FindLayers(files.tensors, {.model = config_, .ties_head = ties});

  // A scheme that is refused may have changed the dense layers too, so none of them is served.
  const absl::Status scheme = Catch([&] { scheme_ = ChooseScheme(files, root, config_); });
  const auto quantized =
      std::ranges::find_if_not(layers(), &LayerTensors::IsDense, &StoredLayer::tensors);
  if (absl::IsInvalidArgument(scheme) && quantized != layers().end())
    quantized->tensors.Refuse("{}", MessageOf(scheme));
  ThrowIfError(scheme);
  tensors_ = std::move(files.tensors);
}

QuantizedMatrix Checkpoint::Read(const StoredLayer& layer) const {
  LayerTensors tensors = layer.tensors;
  if (layer.orientation == Orientation::kUnknown)
    tensors.Refuse("nothing in the checkpoint says whether it is stored as [out, in] or [in, out]");
  QuantizedMatrix matrix = tensors.IsDense() ? ReadDense(tensors) : scheme_.read(tensors);
  if (layer.orientation == Orientation::kInOut) matrix = Transposed(std::move(matrix), tensors);
  return WithBias(std::move(matrix), tensors);
}

QuantizedMatrix Checkpoint::ReadOutline(const StoredLayer& layer) {
  LayerTensors tensors = layer.tensors;
  const Tensor& weight = tensors.Take("weight");
  const auto [rows, columns] = weight.MatrixShape(weight.dtype);
  return WithBias(QuantizedMatrix::Dense(rows, columns, weight.Rows(0, 0).ReadFloats()), tensors);
}

}  // namespace qlinear
