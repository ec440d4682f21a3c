#include "server/checkpoint/schemes/scheme.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <string>

#include "base/names.h"
#include "server/checkpoint/pattern.h"
#include "storage/unpack.h"

namespace qlinear {

void ExpectKnownKeys(const Config& config, std::initializer_list<std::string_view> known) {
  static const Pattern kSpeaksOfStorage(
      "(?i)scale|zero|offset|bias|layout|pack|format|fmt|order|perm|interleav|transpos|rotat|"
      "hadamard|transform(?!ers)|spars|smooth|shuffl|swizzl|bit|group|block|sym|sign|codebook|"
      "adapter|lora|inver|semantic|weight|axis|endian|variant|encod|(^|_)(mode|type|dim)s?($|_)",
      "storage keys");
  static const Pattern kIsHarmless(
      "^(act|activation|input|output|kv|calib|calibration|enable|modules?|ignored?|exclude)(_|$)|"
      "block_name|^(static_groups|nblocks|cache_block_outputs|scale_dtype|model_type)$|"
      "observer|[.]",  // With a dot, it is a module's name.
      "harmless keys");
  for (const auto& [key, value] : config.Members()) {
    if (value.is_set() && !IsOneOf(key, known) && kSpeaksOfStorage.IsFoundIn(key) &&
        !kIsHarmless.IsFoundIn(key)) {
      value.Refuse("this key is unknown, and may change what the weights mean");
    }
  }
}

QuantizedMatrix ReadDense(LayerTensors& layer) {
  const Tensor& weight = layer.Take("weight");
  const auto [rows, columns] = weight.MatrixShape(weight.dtype);
  return QuantizedMatrix::Dense(rows, columns, weight.ReadFloats());
}

QuantizedMatrix ReadInt8Codes(const Tensor& codes) {
  const auto [rows, columns] = codes.MatrixShape("I8");
  QuantizedMatrix matrix = EmptyMatrix(codes, Element::kU8, rows, columns, columns);
  matrix.codes = OffsetBinary(codes.Read());
  matrix.zero = 128;
  return matrix;
}

QuantizedMatrix ReadFp8Codes(const Tensor& codes) {
  const auto [rows, columns] = codes.MatrixShape("F8_E4M3");
  QuantizedMatrix matrix = EmptyMatrix(codes, Element::kE4M3, rows, columns, columns);
  matrix.codes = codes.ReadFloatsAs(FloatType::kE4M3).bytes;
  return matrix;
}

QuantizedMatrix ReadFp4Codes(const Tensor& codes, std::string_view dtype, int64_t group_size) {
  const auto [rows, bytes] = codes.MatrixShape(dtype);
  QuantizedMatrix matrix = EmptyMatrix(codes, Element::kE2M1, rows, 2 * bytes, group_size);
  matrix.codes = UnpackRows(codes.Read(), rows, matrix.columns, 4);
  return matrix;
}

const Tensor& ExpectGrid(const Tensor& tensor, const QuantizedMatrix& matrix) {
  const bool is_flat = tensor.shape.size() < 2 && matrix.column_groups() == 1 &&
                       CheckedProduct(tensor.shape, 1) == matrix.row_groups();
  return is_flat ? tensor : tensor.ExpectShape({matrix.row_groups(), matrix.column_groups()});
}

float ReadScalar(const Tensor& tensor) {
  if (CheckedProduct(tensor.shape, 1) != 1)
    tensor.Refuse("expected one value, found shape {}", tensor.shape);
  return tensor.ReadFloats().Widened().front();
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
