// FastDeploy's W4AFP8: sign-magnitude 4-bit codes, W = q · absolute maximum / 7.
#include <string>

#include "server/checkpoint/schemes/scheme.h"

#include "base/memory.h"

namespace qlinear {
namespace {

constexpr int kRun = 64;  // Byte j of a run holds input j high, and input j + 32 low.

uint8_t WithZeroPointEight(int code) { return code < 8 ? 8 + code : 16 - code; }

QuantizedMatrix ReadW4Afp8(LayerTensors& layer, bool from_gpu_packer, int64_t group_size) {
  const Tensor& codes = layer.Take("quant_weight");
  // The GPU packer declares [K/2, N], but its bytes are [N, K/2] too.
  auto [rows, bytes] = codes.MatrixShape(from_gpu_packer ? "I8" : "U8");
  if (from_gpu_packer) std::swap(rows, bytes);
  if (2 * bytes % kRun != 0)
    codes.Refuse("expected a multiple of {} inputs, found {}", kRun, 2 * bytes);

  QuantizedMatrix matrix = EmptyMatrix(codes, Element::kU4, rows, 2 * bytes, group_size);
  const Tensor& scales = layer.Take("weight_scale");
  const bool per_channel = matrix.column_groups() == 1 && scales.shape.size() == 1;
  matrix.scales =
      scales.ExpectShape(per_channel ? Shape{rows} : Shape{rows, matrix.column_groups()})
          .ReadFloats();
  matrix.factor = 1.0F / 7;
  matrix.zero = 8;

  const Bytes packed = codes.Read();
  matrix.codes = Zeroed<Bytes>(2 * packed.size());
  for (size_t first = 0; first < packed.size(); first += kRun / 2) {
    uint8_t* run = &matrix.codes[2 * first];
    for (int j = 0; j < kRun / 2; ++j) {
      run[j] = WithZeroPointEight(packed[first + j] >> 4);
      run[j + kRun / 2] = WithZeroPointEight(packed[first + j] & 15);
    }
  }
  return matrix;
}

}  // namespace

LayerReader W4Afp8Scheme(const Config& config) {
  ExpectKnownKeys(config, {"layout", "group_size"});
  const auto layout = config["layout"].As<std::string>();
  if (layout != "cpu" && layout != "gpu") {
    config["layout"].Refuse("expected cpu or gpu, found {:?}", layout);
  }
  const int64_t group_size = config["group_size"].GroupSize();
  return [=](LayerTensors& layer) { return ReadW4Afp8(layer, layout == "gpu", group_size); };
}

}  // namespace qlinear
