// DeepSpeed's post-init quantization: W = q / scale + min, in groups along either dimension.
#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "server/checkpoint/schemes/scheme.h"
#include "storage/unpack.h"

namespace qlinear {
namespace {

// A constant group has an infinite scale, which leaves only its minimum.
FloatArray ReadDivisors(const Tensor& tensor) {
  FloatArray scales = tensor.ReadAnyFloats();
  const auto usable = [](float scale) { return std::isnormal(scale) || std::isinf(scale); };
  if (!std::ranges::all_of(scales.Widened(), usable)) tensor.Refuse("it holds a NaN or a zero");
  return scales;
}

QuantizedMatrix ReadDeepSpeed(LayerTensors& layer, const Config& settings) {
  ExpectKnownKeys(settings, {"num_bits", "group_size", "group_dim", "symmetric"});
  if (settings["symmetric"].ValueOr(false)) {
    settings["symmetric"].Refuse("symmetric DeepSpeed quantization is not supported");
  }
  const int bits = settings["num_bits"].OneOf({4, 8});
  const int64_t group_size = settings["group_size"].GroupSize();
  const bool along_row = settings["group_dim"].OneOf({0, 1}) == 1;

  const Tensor& codes = layer.Take("weight");
  const auto [rows, bytes] = codes.MatrixShape("U8");
  QuantizedMatrix matrix =
      EmptyMatrix(codes, UnsignedElement(bits), rows, bytes * 8 / bits, along_row ? group_size : 1);
  if (!along_row) matrix.group_rows = std::min(group_size, rows);
  const Shape grid = along_row ? Shape{rows, matrix.column_groups(), 1}
                               : Shape{matrix.row_groups(), 1, matrix.columns};
  matrix.scales = ReadDivisors(layer.Take("quant_scale").ExpectShape(grid));
  matrix.scales_divide = true;
  matrix.offsets = layer.Take("quant_min").ExpectShape(grid).ReadFloats();
  matrix.codes = UnpackRowsHighFirst(codes.Read(), rows, matrix.columns, bits);
  return matrix;
}

}  // namespace

LayerReader DeepSpeedScheme(const Config& config) {
  ExpectKnownKeys(config, {});
  const Config rules = config["post_init_quant"];
  return [rules, members = rules.Members()](LayerTensors& layer) {
    std::vector<Config> matches;
    for (const auto& [part, settings] : members) {
      if (layer.name().find(part) != std::string::npos) matches.push_back(settings);
    }
    if (matches.size() != 1) {
      layer.Refuse("{} keys of {} match its name, and one must", matches.size(), rules.location());
    }
    return ReadDeepSpeed(layer, matches.front());
  };
}

}  // namespace qlinear
