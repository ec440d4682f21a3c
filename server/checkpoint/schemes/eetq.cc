// EETQ and TensorRT-LLM weight-only, in FasterTransformer's interleaved layout for SM75 to SM89.
#include <algorithm>
#include <array>
#include <string>

#include "base/memory.h"
#include "server/checkpoint/schemes/scheme.h"
#include "storage/unpack.h"

namespace qlinear {
namespace {

constexpr int kRun = 64;  // The stream holds this many inputs of one row at a time.

// Which of a run's inputs each of its fields is. Packing reorders each word, and before that each
// 16 bytes.
std::array<int, kRun> InputOfField(int bits) {
  const int per_word = 32 / bits;
  std::array<int, kRun> inputs{};
  for (int field = 0; field < kRun; ++field) {
    const int in_word = field % per_word;
    const int unshuffled =
        field - in_word + in_word % (per_word / 2) * 2 + in_word / (per_word / 2);
    const int t = unshuffled % (4 * per_word);
    inputs.at(field) = unshuffled - t + t % per_word / 2 * 8 + t / per_word * 2 + t % 2;
  }
  return inputs;
}

// Runs of 16/b neighbouring rows alternate.
Bytes Deinterleave(const Bytes& packed, int64_t rows, int64_t columns, int bits) {
  const Bytes fields = UnpackRows(packed, 1, rows * columns, bits);
  const std::array<int, kRun> input_of_field = InputOfField(bits);
  const int interleaved = 16 / bits;
  auto codes = Zeroed<Bytes>(fields.size());
  const uint8_t* field = fields.data();
  for (int64_t first_row = 0; first_row < rows; first_row += interleaved) {
    for (int64_t column = 0; column < columns; column += kRun) {
      for (int64_t row = first_row; row < first_row + interleaved; ++row) {
        uint8_t* run = &codes[row * columns + column];
        for (const int input : input_of_field) run[input] = *field++;
      }
    }
  }
  return codes;
}

// The quantizer gives each channel's largest weight an extreme code. Read in the wrong order, there
// are still enough of those to go round, but they fall unevenly.
void ExpectThisInterleaving(const Tensor& tensor, const QuantizedMatrix& matrix) {
  const int top = 2 * matrix.zero - 1;
  const std::vector<float> scales = matrix.scales.Widened();
  int64_t channels = 0;
  int64_t extremes = 0;
  int64_t without = 0;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    const auto count =
        std::ranges::count_if(std::span(matrix.codes).subspan(row * matrix.columns, matrix.columns),
                              [&](int code) { return code <= 1 || code == top; });
    extremes += count;
    if (scales[row] == 0) continue;
    ++channels;
    if (count == 0) ++without;
  }
  if (extremes >= channels && without > channels / 32) {
    tensor.Refuse(
        "it is interleaved for another GPU than SM75 to SM89: read as theirs, {} of its {} "
        "channels "
        "reach no extreme code",
        without, channels);
  }
}

QuantizedMatrix ReadEetq(LayerTensors& layer, int bits, const Config& group_size) {
  const Tensor& codes = layer.Take(layer.Has("qweight") ? "qweight" : "weight");
  const auto [columns, bytes] = codes.MatrixShape("I8");
  const int64_t rows = bytes * 8 / bits;
  if (rows % kRun != 0 || columns % kRun != 0) {
    codes.Refuse("the interleaved layout needs multiples of {}, found {} × {}", kRun, rows,
                 columns);
  }
  QuantizedMatrix matrix = EmptyMatrix(codes, UnsignedElement(bits), rows, columns,
                                       group_size ? group_size.GroupSize() : columns);
  const auto read_grid = [&](const Tensor& tensor) {
    const bool per_channel = matrix.column_groups() == 1 && tensor.shape.size() == 1;
    return per_channel ? tensor.ExpectShape({matrix.rows}).ReadFloats()
                       : ReadGroupMajor(tensor, matrix);
  };
  matrix.scales = read_grid(layer.Take("weight_scales"));
  if (const Tensor* zeros = layer.TakeOptional("weight_zeros")) matrix.offsets = read_grid(*zeros);
  matrix.zero = 1 << (bits - 1);
  matrix.codes = Deinterleave(codes.Read(), rows, columns, bits);
  if (matrix.column_groups() == 1 && matrix.offsets.empty()) ExpectThisInterleaving(codes, matrix);
  return matrix;
}

}  // namespace

LayerReader EetqScheme(const Config& config) {
  ExpectKnownKeys(config, {"weights", "bits", "group_size", "zero_point"});
  const Config type = config["weights"];
  if (type && type.Keyword() != "int8")
    type.Refuse("the type {:?} is not supported", type.Keyword());
  const int bits = config["bits"] ? config["bits"].OneOf({4, 8}) : 8;
  return [=](LayerTensors& layer) { return ReadEetq(layer, bits, config["group_size"]); };
}

}  // namespace qlinear
