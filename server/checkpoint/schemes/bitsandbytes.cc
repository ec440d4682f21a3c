// bitsandbytes: int8 with a scale for each row, and 4-bit codebooks in blocks that ignore rows.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "server/checkpoint/schemes/scheme.h"
#include "storage/unpack.h"

namespace qlinear {
namespace {

QuantizedMatrix ReadInt8(LayerTensors& layer) {
  const Tensor* format = layer.TakeOptional("weight_format");
  if (format != nullptr && std::ranges::any_of(format->Read(), std::identity()))
    format->Refuse("weights that are tiled for a GPU are not supported");
  QuantizedMatrix matrix = ReadInt8Codes(layer.Take("weight"));
  matrix.scales = layer.Take("SCB").ExpectShape({matrix.rows}).ReadFloats();
  matrix.factor = 1.0F / 127;
  return matrix;
}

Config ReadState(LayerTensors& layer) {
  constexpr const char* kFp4 = "weight.quant_state.bitsandbytes__fp4";
  const Tensor& tensor =
      layer.Take(layer.Has(kFp4) ? kFp4 : "weight.quant_state.bitsandbytes__nf4");
  if (tensor.bytes > 64 * kKiB) tensor.Refuse("too large for a layer's settings");
  const Config state =
      Config::Parse(tensor.file->ReadText(tensor.offset, tensor.bytes),
                    fmt::format("{}: tensor {:?}", tensor.file->path().string(), tensor.name));
  ExpectKnownKeys(state, {"quant_type", "blocksize", "nested_blocksize", "nested_offset"});
  return state;
}

std::vector<float> ReadValues(LayerTensors& layer, const char* suffix, int64_t count) {
  return layer.Take(suffix).ExpectShape({count}).ReadFloats().Widened();
}

// One value for each group of the matrix, from one for each `block` weights.
FloatArray ForEachGroup(const std::vector<float>& values, int64_t block,
                        const QuantizedMatrix& matrix) {
  std::vector<float> grid(matrix.rows * matrix.column_groups());
  for (int64_t i = 0; i < std::ssize(grid); ++i) grid[i] = values[i * matrix.group_columns / block];
  return FloatArray::From(grid);
}

void ReadScales(LayerTensors& layer, const Config& state, QuantizedMatrix& matrix) {
  const int64_t block = state["blocksize"].GroupSize();
  const int64_t blocks = CeilDiv(matrix.rows * matrix.columns, block);
  matrix.group_columns = std::gcd(block, matrix.columns);
  if (!layer.Has("weight.nested_absmax")) {
    matrix.scales = ForEachGroup(ReadValues(layer, "weight.absmax", blocks), block, matrix);
    return;
  }

  const Tensor& absmax = layer.Take("weight.absmax").ExpectType("U8").ExpectShape({blocks});
  const int64_t nested = state["nested_blocksize"].GroupSize();
  const std::vector<float> outer =
      ReadValues(layer, "weight.nested_absmax", CeilDiv(blocks, nested));
  Multipliers inner{.type = MultiplierType::kLookedUp,
                    .span = static_cast<int>(block),
                    .of_scales = absmax.Read(),
                    .table = ReadValues(layer, "weight.nested_quant_map", 256),
                    .addend = static_cast<float>(state["nested_offset"].As<double>())};
  std::vector<float> scales(blocks);
  for (int64_t i = 0; i < blocks; ++i)
    scales[i] = inner.table[inner.of_scales[i]] * outer[i / nested] + inner.addend;
  matrix.scales = absmax.ExpectFinite(ForEachGroup(scales, block, matrix));

  // They stay as stored where they make whole groups, as they do in most models.
  const bool fits = TunedTwoLevelKind(matrix.element, inner.span).type == inner.type &&
                    matrix.columns % kMultipliedColumns == 0 &&
                    block * nested % kMultipliedColumns == 0;
  if (!fits) return;
  matrix.group_columns = kMultipliedColumns;
  matrix.scales = ForEachGroup(outer, block * nested, matrix);
  matrix.multipliers = std::move(inner);
}

QuantizedMatrix ReadFourBit(LayerTensors& layer) {
  const Config state = ReadState(layer);
  const std::vector<Config> shape = state["shape"].Items();
  if (shape.size() != 2) state["shape"].Refuse("expected the two sides of a matrix");
  // Whatever its type is said to be, it holds bytes.
  const Tensor& codes = layer.Take("weight");
  QuantizedMatrix matrix = EmptyMatrix(codes, Element::kWideCodebook4, shape[0].As<int64_t>(),
                                       shape[1].As<int64_t>(), kMaxFeatures);
  const int64_t count = matrix.rows * matrix.columns;
  if (codes.bytes != CeilDiv(count, 2))
    codes.Refuse("expected {} bytes for {} weights, found {}", CeilDiv(count, 2), count,
                 codes.bytes);
  matrix.codebook = ReadValues(layer, "weight.quant_map", 16);
  // The GPU holds each value as two F16 terms.
  const float largest =
      std::abs(std::ranges::max(matrix.codebook, {}, [](float x) { return std::abs(x); }));
  if (largest < 0.5F || largest > 256) layer.Refuse("its quant_map does not reach to about 1");
  ReadScales(layer, state, matrix);
  matrix.codes = UnpackRowsHighFirst(codes.Read(), 1, count, 4);
  return matrix;
}

}  // namespace

LayerReader BitsAndBytesScheme(const Config& config) {
  ExpectKnownKeys(config,
                  {"load_in_4bit", "load_in_8bit", "_load_in_4bit", "_load_in_8bit",
                   "bnb_4bit_compute_dtype", "bnb_4bit_quant_storage", "bnb_4bit_quant_type",
                   "bnb_4bit_use_double_quant", "llm_int8_has_fp16_weight"});
  return config["load_in_8bit"].ValueOr(false) ? ReadInt8 : ReadFourBit;
}

}  // namespace qlinear
