// AWQ: 4-bit codes with exact zero points, in AutoAWQ's GEMM or GEMV layout.
#include <array>
#include <string>

#include "base/memory.h"
#include "server/checkpoint/schemes/gptq.h"
#include "storage/unpack.h"

namespace qlinear {
namespace {

// From [columns, rows/8] words, each holding eight rows in AWQ's order, to [rows, columns].
Bytes UnpackGemmOrder(const Tensor& tensor, int64_t rows, int64_t columns) {
  constexpr std::array kRowOfNibble{0, 2, 4, 6, 1, 3, 5, 7};
  const Bytes words = Transposed(tensor.ExpectType("I32").ExpectShape({columns, rows / 8}).Read(),
                                 columns, rows / 8);
  auto codes = Zeroed<Bytes>(rows * columns);
  for (int64_t row = 0; row < rows; ++row) {
    const int nibble = static_cast<int>(row % 8);
    const uint8_t* from = &words[row / 8 * columns * 4];
    uint8_t* to = &codes[(row - nibble + kRowOfNibble.at(nibble)) * columns];
    for (int64_t k = 0; k < columns; ++k) to[k] = LoadAs<uint32_t>(from, k) >> 4 * nibble & 15;
  }
  return codes;
}

// Rows of zero points and scales are padded to a multiple of eight groups, or more for small
// groups.
QuantizedMatrix ReadAwqGemv(LayerTensors& layer, int64_t group_size) {
  const Tensor& codes = layer.Take("qweight");
  const auto [rows, words] = codes.MatrixShape("I32");
  QuantizedMatrix matrix = EmptyMatrix(codes, Element::kU4, rows, 8 * words, group_size);
  const int64_t groups = matrix.column_groups();
  const int64_t zero_words = RoundUp(CeilDiv(groups, 8), CeilDiv(int64_t{128}, group_size));

  const Tensor& zeros = layer.Take("qzeros").ExpectType("I32").ExpectShape({rows, zero_words});
  matrix.zeros = UnpackRows(zeros.Read(), rows, groups, 4);
  const Tensor& scales = layer.Take("scales").ExpectShape({rows, 8 * zero_words});
  const FloatArray padded = scales.ReadAnyFloats();
  matrix.scales = scales.ExpectFinite(
      {padded.type, UnpackRows(padded.bytes, rows, groups * SizeOf(padded.type), 8)});
  matrix.codes = UnpackRows(codes.Read(), rows, matrix.columns, 4);
  return matrix;
}

}  // namespace

QuantizedMatrix ReadAwqGemm(LayerTensors& layer, int64_t group_size) {
  const Tensor& codes = layer.Take("qweight");
  const auto [columns, words] = codes.MatrixShape("I32");
  QuantizedMatrix matrix = EmptyMatrix(codes, Element::kU4, 8 * words, columns, group_size);
  matrix.scales = ReadGroupMajor(layer.Take("scales"), matrix);
  matrix.zeros = UnpackGemmOrder(layer.Take("qzeros"), matrix.rows, matrix.column_groups());
  matrix.codes = UnpackGemmOrder(codes, matrix.rows, columns);
  return matrix;
}

LayerReader AwqScheme(const Config& config) {
  ExpectKnownKeys(config, {"bits", "w_bit", "wbits", "group_size", "q_group_size", "zero_point",
                           "sym", "format", "checkpoint_format", "pack_dtype", "pack_impl",
                           "data_type", "duo_scaling"});
  config["bits"].Or(config["w_bit"]).Or(config["wbits"]).OneOf({4});
  const int64_t group_size = config["group_size"].Or(config["q_group_size"]).GroupSize();
  if (config["backend"].Keyword() == "llm-awq") {
    config["backend"].Refuse("the llm-awq packing is not supported");
  }
  // A symmetric export is read like any other if it stores its zero points, and refused if not.
  const Config version = config["version"].Or(config["format"]);
  const std::string packing = version ? version.Keyword() : "gemm";
  if (packing != "gemm" && packing != "gemv") {
    version.Refuse("the {:?} packing is not supported", packing);
  }
  const auto read = packing == "gemm" ? ReadAwqGemm : ReadAwqGemv;
  return [=](LayerTensors& layer) { return read(layer, group_size); };
}

}  // namespace qlinear
