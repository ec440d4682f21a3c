// gpt-oss's MXFP4: blocks of 32 FP4 codes, each with a power-of-two scale.
#include "server/checkpoint/schemes/scheme.h"
#include "storage/unpack.h"

namespace qlinear {

QuantizedMatrix ReadGptOssMxfp4(LayerTensors& layer) {
  constexpr int64_t kBlock = 32;
  const Tensor& scales = layer.Take("scales");
  const auto [rows, blocks] = scales.MatrixShape("U8");
  const Tensor& codes =
      layer.Take("blocks").ExpectType("U8").ExpectShape({rows, blocks, kBlock / 2});
  QuantizedMatrix matrix = EmptyMatrix(codes, Element::kE2M1, rows, blocks * kBlock, kBlock);
  matrix.scales = scales.ReadFloatsAs(FloatType::kE8M0);
  matrix.codes = UnpackRows(codes.Read(), rows, matrix.columns, 4);
  return matrix;
}

}  // namespace qlinear
