// MLX's affine mode: W = q · scale + bias, with a stream of codes along each row.
#include <string>

#include "base/names.h"
#include "server/checkpoint/schemes/scheme.h"
#include "storage/unpack.h"

namespace qlinear {
namespace {

void ExpectAffine(const Config& settings) {
  const Config mode = settings["mode"];
  if (mode && mode.Keyword() != "affine")
    mode.Refuse("MLX's mode {:?} is not supported", mode.Keyword());
}

QuantizedMatrix ReadMlx(LayerTensors& layer, const Config& config) {
  const Tensor& codes = layer.Take("weight");
  // By the tensor's name, which for an expert or a tied head is not the layer's.
  const Config own = config[SplitLast(codes.name).first];
  const Config settings = own.is_object() ? own : config;
  if (own.is_object()) ExpectKnownKeys(own, {"bits", "group_size", "mode"});
  ExpectAffine(settings);

  const int bits = settings["bits"].Or(config["bits"]).OneOf({2, 3, 4, 5, 6, 8});
  const auto [rows, words] = codes.MatrixShape("U32");
  if (words * 32 % bits != 0)
    codes.Refuse("rows of {} words hold no whole {}-bit codes", words, bits);
  QuantizedMatrix matrix = EmptyMatrix(codes, UnsignedElement(bits), rows, words * 32 / bits,
                                       settings["group_size"].Or(config["group_size"]).GroupSize());
  matrix.scales = ExpectGrid(layer.Take("scales"), matrix).ReadFloats();
  matrix.offsets = ExpectGrid(layer.Take("biases"), matrix).ReadFloats();
  matrix.codes = UnpackRows(codes.Read(), rows, matrix.columns, bits);
  return matrix;
}

}  // namespace

LayerReader MlxScheme(const Config& config) {
  ExpectKnownKeys(config, {"bits", "group_size", "mode"});
  ExpectAffine(config);
  return [=](LayerTensors& layer) { return ReadMlx(layer, config); };
}

}  // namespace qlinear
