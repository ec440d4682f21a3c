#include "server/checkpoint/schemes/scheme.h"

#include <algorithm>
#include <array>
#include <string>

#include "server/checkpoint/unpack.h"

namespace qlinear {
namespace {

// Old tools wrote no quant_method.
std::string MethodOf(const Config& config) {
  if (config["quant_method"]) return config["quant_method"].Keyword();
  return config["version"] || config["zero_point"] ? "awq" : "gptq";
}

QuantizedMatrix ReadWithoutConfig(LayerTensors& layer) {
  // OpenAI's own gpt-oss files have no quantization config.
  if (layer.Has("blocks")) return ReadGptOssMxfp4(layer);
  std::vector<std::string> found;
  for (const auto& [suffix, tensor] : layer.all()) {
    found.push_back(fmt::format("{:?} ({})", suffix, tensor.dtype));
  }
  layer.Refuse(
      "it holds {}, which is no dense layer, and neither config.json nor quantize_config.json nor "
      "quant_config.json says how it was quantized",
      fmt::join(found, ", "));
}

}  // namespace

LayerReader ChooseScheme(const std::filesystem::path& folder, const Root& root,
                         const Config& model_config) {
  const Config side_file = Config::Load(folder / "quantize_config.json", root);
  Config config = model_config["quantization_config"]
                      .Or(model_config["text_config"]["quantization_config"])
                      .Or(model_config["compression_config"])
                      .Or(side_file);
  if (!config) config = Config::Load(folder / "quant_config.json", root);
  if (!config) return ReadWithoutConfig;

  const std::string method = MethodOf(config);
  if (method == "gptq") return GptqScheme(config, side_file);
  if (method == "awq") return AwqScheme(config);
  if (method == "auto-round") return AutoRoundScheme(config);
  if (method == "compressed-tensors") return CompressedTensorsScheme(config);
  if (method == "fp8") return BlockFp8Scheme(config);
  if (method == "eetq") return EetqScheme(config);
  if (method == "deepspeed") return DeepSpeedScheme(config);
  if (method == "fpx") return FpxScheme(config);
  if (method == "w4afp8") return W4Afp8Scheme(config);
  if (method == "mxfp4") return ReadGptOssMxfp4;
  config["quant_method"].Refuse("the method {:?} is not supported", method);
}

Element UnsignedElement(int bits) {
  int index = 0;
  while (InfoOf(static_cast<Element>(index)).bits != bits) ++index;  // The integers come first.
  return static_cast<Element>(index);
}

QuantizedMatrix EmptyMatrix(const Tensor& codes, Element element, int64_t rows, int64_t columns,
                            int64_t group_size) {
  if (std::min(rows, columns) < 1 || std::max(rows, columns) > kMaxFeatures) {
    codes.Refuse("a layer of {} × {} is outside the limits of 1 to {}", rows, columns,
                 kMaxFeatures);
  }
  return {.element = element,
          .rows = rows,
          .columns = columns,
          .group_columns = std::min(group_size, columns)};
}

FloatArray ReadGroupMajor(const Tensor& tensor, const QuantizedMatrix& matrix) {
  return Transposed(tensor.ExpectShape({matrix.column_groups(), matrix.rows}).ReadFloats(),
                    matrix.column_groups(), matrix.rows);
}

std::vector<int32_t> ReadGroupIndices(const Tensor& tensor, const QuantizedMatrix& matrix) {
  std::vector<int32_t> groups =
      tensor.ExpectType("I32").ExpectShape({matrix.columns}).Read<int32_t>();
  const auto stray = std::ranges::find_if(
      groups, [&](int32_t group) { return group < 0 || group >= matrix.column_groups(); });
  if (stray != groups.end()) {
    tensor.Refuse("input {} is in group {}, but the groups are 0 to {}", stray - groups.begin(),
                  *stray, matrix.column_groups() - 1);
  }
  return groups;
}

void SetBlockSize(const Config& size, QuantizedMatrix& matrix) {
  const std::vector<Config> sides = size.Items();
  if (sides.size() != 2) size.Refuse("expected a block size of [rows, columns]");
  matrix.group_rows = std::min(sides[0].GroupSize(), matrix.rows);
  matrix.group_columns = std::min(sides[1].GroupSize(), matrix.columns);
}

}  // namespace qlinear
