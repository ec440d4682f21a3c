// compressed-tensors (llm-compressor): each config group names its layers, their codes and the
// shape of their scales.
#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "server/checkpoint/pattern.h"
#include "server/checkpoint/schemes/scheme.h"
#include "storage/unpack.h"

namespace qlinear {
namespace {

// Finds what a list of targets says of a layer: by its name, else by a regex, else by its class.
class Targets {
 public:
  void Add(const Config& list, const Config& value) {
    for (const Config& target : list.Items()) {
      const auto text = target.As<std::string>();
      if (text.starts_with("re:")) {
        by_pattern_.emplace_back(Pattern(text.substr(3), target.location()), value);
      } else {
        by_name_.emplace(text, value);
      }
    }
  }

  Config Find(const std::string& layer) const {
    if (const auto exact = by_name_.find(layer); exact != by_name_.end()) return exact->second;
    for (const auto& [pattern, value] : by_pattern_) {
      if (pattern.MatchesStartOf(layer)) return value;
    }
    const auto linear = by_name_.find("Linear");
    return linear == by_name_.end() ? Config() : linear->second;
  }

 private:
  std::map<std::string, Config> by_name_;
  std::vector<std::pair<Pattern, Config>> by_pattern_;
};

void SetGroups(const Config& weights, QuantizedMatrix& matrix) {
  const std::string strategy = weights["strategy"].Keyword();
  if (strategy == "tensor") {
    matrix.group_rows = matrix.rows;
  } else if (strategy == "group" || strategy == "tensor_group") {
    matrix.group_columns = std::min(weights["group_size"].GroupSize(), matrix.columns);
  } else if (strategy == "block") {
    SetBlockSize(weights["block_structure"], matrix);
  } else if (strategy != "channel") {
    weights["strategy"].Refuse("the strategy {:?} is not supported", strategy);
  }
}

// Fields hold q + 2^(b−1).
QuantizedMatrix ReadPackedIntegers(LayerTensors& layer, const Config& weights) {
  const int bits = weights["num_bits"].OneOf({4, 8});
  const Tensor& codes = layer.Take("weight_packed").ExpectType("I32");
  const auto shape = layer.Take("weight_shape").ExpectType("I64").ExpectShape({2}).Read<int64_t>();
  QuantizedMatrix matrix = EmptyMatrix(codes, UnsignedElement(bits), shape[0], shape[1], shape[1]);
  codes.ExpectShape({matrix.rows, CeilDiv(matrix.columns * bits, 32)});
  matrix.codes = UnpackRows(codes.Read(), matrix.rows, matrix.columns, bits);
  matrix.zero = 1 << (bits - 1);
  return matrix;
}

QuantizedMatrix ReadBytes(LayerTensors& layer, const Config& weights) {
  weights["num_bits"].OneOf({8});
  const Tensor& codes = layer.Take("weight");
  return weights["type"].Keyword() == "float" ? ReadFp8Codes(codes) : ReadInt8Codes(codes);
}

void ReadScales(LayerTensors& layer, const std::string& format, QuantizedMatrix& matrix) {
  const Tensor& scales = ExpectGrid(layer.Take("weight_scale"), matrix);
  if (format == "mxfp4-pack-quantized") {
    matrix.scales = scales.ExpectType("U8").ReadFloatsAs(FloatType::kE8M0);
  } else if (format == "nvfp4-pack-quantized") {
    matrix.scales = scales.ExpectType("F8_E4M3").ReadFloatsAs(FloatType::kE4M3);
    const Tensor& global = layer.Take("weight_global_scale");
    matrix.factor = 1 / ReadScalar(global);
    if (!std::isfinite(matrix.factor)) global.Refuse("expected a nonzero value");
  } else {
    matrix.scales = scales.ReadFloats();
  }
}

void ReadZeros(LayerTensors& layer, const Config& weights, QuantizedMatrix& matrix) {
  const ElementInfo info = InfoOf(matrix.element);
  const bool symmetric = weights["symmetric"].ValueOr(true);
  if (symmetric && !layer.Has("weight_zero_point")) return;
  const Tensor& tensor = layer.Take("weight_zero_point");
  const int64_t rows = matrix.row_groups();
  const int64_t groups = matrix.column_groups();

  if (!info.is_integer()) {
    if (std::ranges::any_of(tensor.Read(), std::identity{})) {
      tensor.Refuse("floating-point weights with a zero point are not supported");
    }
    return;
  }
  if (tensor.dtype == "I32") {
    tensor.ExpectShape({CeilDiv(rows * info.bits, 32), groups});
    matrix.zeros =
        Transposed(UnpackWordColumns(tensor.Read(), groups, rows, info.bits), groups, rows);
  } else {
    matrix.zeros = ExpectGrid(tensor.ExpectType("I8"), matrix).Read();
    for (uint8_t& zero : matrix.zeros) zero += matrix.zero;
    if (std::ranges::max(matrix.zeros) >> info.bits != 0) tensor.Refuse("a value is out of range");
  }
  if (symmetric && (matrix.has_varying_zeros() || matrix.zeros.front() != matrix.zero)) {
    tensor.Refuse("it is not zero, but the config says that the layer is symmetric");
  }
}

class CompressedTensors {
 public:
  explicit CompressedTensors(const Config& config) : config_(config) {
    const Config sparsity = config["sparsity_config"];
    // Weights that are merely pruned are stored as any others.
    if (!sparsity.empty() && sparsity["format"].Keyword() != "dense")
      sparsity.Refuse("sparse checkpoints are not supported");
    const Config transforms = config["transform_config"];
    if (!transforms.empty()) transforms.Refuse("rotated or transformed weights are not supported");
    ExpectKnownKeys(config, {"config_groups", "format", "sparsity_config"});
    for (const auto& [name, group] : config["config_groups"].Members()) {
      ExpectKnownKeys(group, {"weights", "format"});
      ExpectKnownKeys(group["weights"], {"num_bits", "type", "symmetric", "group_size",
                                         "block_structure", "actorder"});
      groups_.Add(group["targets"], group);
    }
    ignored_.Add(config["ignore"], config["ignore"]);
  }

  QuantizedMatrix operator()(LayerTensors& layer) const {
    const Config group = groups_.Find(layer.name());
    if (!group || ignored_.Find(layer.name())) {
      layer.Refuse("it is quantized, but {} leaves it out", config_.location());
    }
    const Config weights = group["weights"];
    const Config format = group["format"].Or(config_["format"]);
    QuantizedMatrix matrix = ReadCodes(layer, format, weights);
    SetGroups(weights, matrix);
    ReadScales(layer, format.Keyword(), matrix);
    ReadZeros(layer, weights, matrix);
    // Calibration leaves -1 here where it did not reorder.
    const Tensor* indices = layer.TakeOptional("weight_g_idx");
    if (indices != nullptr &&
        !std::ranges::all_of(indices->Read<int32_t>(), [](int32_t index) { return index == -1; })) {
      matrix.group_of_column = ReadGroupIndices(*indices, matrix);
    }
    return matrix;
  }

 private:
  static QuantizedMatrix ReadCodes(LayerTensors& layer, const Config& format,
                                   const Config& weights) {
    const std::string name = format.Keyword();
    if (name == "pack-quantized" && weights["type"].Keyword() != "float") {
      return ReadPackedIntegers(layer, weights);
    }
    if (name == "int-quantized" || name == "float-quantized" || name == "naive-quantized") {
      return ReadBytes(layer, weights);
    }
    if (name == "nvfp4-pack-quantized" || name == "mxfp4-pack-quantized")
      return ReadFp4Codes(layer.Take("weight_packed"), "U8", kMaxFeatures);
    layer.Refuse("the format {:?} in {} is not supported", name, format.location());
  }

  Config config_;
  Targets groups_;
  Targets ignored_;
};

}  // namespace

LayerReader CompressedTensorsScheme(const Config& config) { return CompressedTensors(config); }

}  // namespace qlinear
