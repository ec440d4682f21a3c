// Fine-grained FP8, as DeepSeek and Qwen publish it: one scale for each block of weights.
#include "server/checkpoint/schemes/scheme.h"

namespace qlinear {

LayerReader BlockFp8Scheme(const Config& config) {
  return [block_size = config["weight_block_size"]](LayerTensors& layer) {
    const Tensor& codes = layer.Take("weight");
    const auto [rows, columns] = codes.MatrixShape("F8_E4M3");
    QuantizedMatrix matrix = EmptyMatrix(codes, Element::kE4M3, rows, columns, columns);
    SetBlockSize(block_size, matrix);
    // It multiplies, despite its name.
    matrix.scales = layer.Take("weight_scale_inv")
                        .ExpectShape({matrix.row_groups(), matrix.column_groups()})
                        .ReadFloats();
    matrix.codes = codes.ReadFloatsAs(FloatType::kE4M3).bytes;
    return matrix;
  };
}

}  // namespace qlinear
