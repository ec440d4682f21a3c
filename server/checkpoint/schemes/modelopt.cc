// NVIDIA's ModelOpt: FP8 with a scale for the tensor or for each row, and NVFP4.
#include <string>

#include "base/names.h"
#include "server/checkpoint/schemes/scheme.h"

namespace qlinear {
namespace {

bool IsNvfp4(const std::string& algorithm) { return IsOneOf(algorithm, {"nvfp4", "w4a16_nvfp4"}); }

std::string AlgorithmOf(const Config& settings) {
  const Config key = settings["quant_algo"];
  std::string name = key.Keyword();
  if (!IsNvfp4(name) && !IsOneOf(name, {"fp8", "fp8_per_channel_per_token"}))
    key.Refuse("the algorithm {:?} is not supported", key.As<std::string>());
  return name;
}

QuantizedMatrix ReadModelOpt(LayerTensors& layer, const Config& settings) {
  const std::string algorithm = AlgorithmOf(settings);
  const Tensor& codes = layer.Take("weight");
  const Tensor& scales = layer.Take("weight_scale");
  if (IsNvfp4(algorithm)) {
    const Config group_size = settings["group_size"];
    QuantizedMatrix matrix = ReadFp4Codes(codes, "U8", group_size ? group_size.GroupSize() : 16);
    matrix.scales = ExpectGrid(scales.ExpectType("F8_E4M3"), matrix).ReadFloatsAs(FloatType::kE4M3);
    matrix.factor = ReadScalar(layer.Take("weight_scale_2"));
    return matrix;
  }
  QuantizedMatrix matrix = ReadFp8Codes(codes);
  if (algorithm == "fp8") matrix.group_rows = matrix.rows;
  matrix.scales = ExpectGrid(scales, matrix).ReadFloats();
  return matrix;
}

}  // namespace

LayerReader ModelOptScheme(const Config& config) {
  ExpectKnownKeys(config, {"config_groups", "group_size"});
  if (config["quant_algo"].Keyword() != "mixed_precision") {
    AlgorithmOf(config);
    return [=](LayerTensors& layer) { return ReadModelOpt(layer, config); };
  }
  return [listed = config["quantized_layers"]](LayerTensors& layer) {
    // All of a block's experts may share an entry.
    for (std::string_view name = layer.name(); !name.empty(); name = SplitLast(name).first) {
      if (const Config settings = listed[name]) return ReadModelOpt(layer, settings);
    }
    layer.Refuse("it is quantized, but {} leaves it out", listed.location());
  };
}

}  // namespace qlinear
