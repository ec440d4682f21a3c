// Finds a checkpoint's quantization config, and the scheme that it names.
#include <fmt/ranges.h>

#include <string>
#include <utility>
#include <vector>

#include "base/names.h"
#include "server/checkpoint/schemes/gptq.h"

namespace qlinear {
namespace {

// A multimodal model may keep it with any of its parts.
Config FindNested(const Config& model) {
  // MLX leaves the config of the model that it converted beside its own.
  if (const Config mlx = model["quantization"]; mlx.is_object() && mlx["bits"]) return mlx;
  Config found = model["quantization_config"].Or(model["compression_config"]);
  if (found) return found;
  for (const auto& [key, part] : model.Members()) {
    const Config nested = part.is_object() ? FindNested(part) : Config();
    if (found && nested && found != nested)
      nested.Refuse("it differs from {}, and one scheme must serve all layers", found.location());
    found = found.Or(nested);
  }
  return found;
}

// Several tools write no quant_method.
std::string MethodOf(const Config& config) {
  if (config["quant_method"]) return config["quant_method"].Keyword();
  if (config["quant_algo"]) return "modelopt";
  if (config["load_in_4bit"] || config["load_in_8bit"]) return "bitsandbytes";
  if (config["mode"] || config.location().ends_with("quantization\"")) return "mlx";
  return config["version"] || config["zero_point"] ? "awq" : "gptq";
}

Writer WriterOf(const Config& config) {
  if (config["provider"].Keyword() == "auto-round" || config["autoround_version"])
    return Writer::kAutoRound;
  return GptqModelVersion(config["meta"]["quantizer"]) ? Writer::kGptqModel : Writer::kOther;
}

// These are often published without a config that says so.
void RefuseByTensors(const Tensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    for (const auto& [suffix, format] : {std::pair("W_q", "HQQ"),
                                         {"_weight_qdata", "torchao"},
                                         {"q_invperm", "EXL2"},
                                         {"trellis", "EXL3"}}) {
      if (SplitLast(name).second == suffix) tensor.Refuse("{} is not supported", format);
    }
  }
}

QuantizedMatrix ReadWithoutConfig(LayerTensors& layer) {
  // OpenAI's own gpt-oss files have no quantization config.
  if (layer.Has("blocks")) return ReadGptOssMxfp4(layer);
  std::vector<std::string> found;
  for (const auto& [suffix, tensor] : layer.all()) {
    found.push_back(fmt::format("{:?} ({})", suffix, tensor.dtype));
  }
  layer.Refuse(
      "it holds {}, which is no dense layer, and neither config.json nor a file beside it says how "
      "it was quantized",
      fmt::join(found, ", "));
}

}  // namespace

Scheme ChooseScheme(const WeightFiles& files, const Root& root, const Config& model_config) {
  const auto load = [&](const char* name) { return Config::Load(files.folder / name, root); };
  const Config side_file = load("quantize_config.json");
  Config config = FindNested(model_config).Or(side_file);
  if (!config) config = load("quant_config.json");
  if (!config) config = load("hf_quant_config.json")["quantization"];
  if (!config) {
    RefuseByTensors(files.tensors);
    return {ReadWithoutConfig, Writer::kUnquantized};
  }

  const std::string method = MethodOf(config);
  if (method == "gptq")
    return {GptqScheme(config, side_file),
            WriterOf(config["meta"] ? config : side_file.Or(config))};
  if (method == "awq") return {AwqScheme(config), WriterOf(config)};
  if (method == "auto-round") return {AutoRoundScheme(config), Writer::kAutoRound};
  if (method == "compressed-tensors")
    return {CompressedTensorsScheme(config), Writer::kLlmCompressor};
  if (method == "fp8") return {Fp8Scheme(config), WriterOf(config)};
  if (method == "modelopt") return {ModelOptScheme(config["quantization"].Or(config))};
  if (method == "bitsandbytes") return {BitsAndBytesScheme(config)};
  if (method == "mlx") return {MlxScheme(config), Writer::kMlx};
  if (method == "eetq") return {EetqScheme(config)};
  if (method == "deepspeed") return {DeepSpeedScheme(config)};
  if (method == "fpx") return {FpxScheme(config)};
  if (method == "w4afp8") return {W4Afp8Scheme(config)};
  if (method != "mxfp4") config["quant_method"].Refuse("the method {:?} is not supported", method);
  ExpectKnownKeys(config, {});
  return {ReadGptOssMxfp4};
}

}  // namespace qlinear
