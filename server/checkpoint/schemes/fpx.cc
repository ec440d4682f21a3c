// FP6-LLM and torchao's floatx: 5- and 6-bit floats with a scale for each row.
#include <array>
#include <string>

#include "base/memory.h"
#include "server/checkpoint/schemes/scheme.h"
#include "storage/unpack.h"

namespace qlinear {
namespace {

constexpr int kBlock = 64;

// Appends one plane's `width` bits to every code. The plane is in the order in which FP6-LLM's
// warps read it: rows of 32 lanes' words, each lane's codes spread over the bytes of its words.
void AppendPlane(const uint8_t* plane, int width, QuantizedMatrix& matrix) {
  constexpr std::array kByteOfCode{1, 3, 0, 2};
  const int per_word = 32 / width;
  for (int64_t n = 0; n < matrix.rows; ++n) {
    for (int64_t k = 0; k < matrix.columns; ++k) {
      const int64_t lane = n % 8 * 4 + k % 8 / 2;
      const int64_t step = n / kBlock * (matrix.columns / 16) + k / 16;
      const int in_step =
          static_cast<int>(n % kBlock / 16 * 8 + k % 16 / 8 * 4 + n % 16 / 8 * 2 + k % 2);
      const int in_word = in_step % per_word;
      const int64_t word = step * width + in_step * width / 32;
      const uint8_t byte = plane[128 * word + 4 * lane + kByteOfCode[in_word % 4]];
      uint8_t& code = matrix.codes[n * matrix.columns + k];
      code = code << width | (byte >> (8 - width * (1 + in_word / 4)) & ((1 << width) - 1));
    }
  }
}

QuantizedMatrix ReadFpx(LayerTensors& layer, Element element, bool prepacked) {
  const int bits = InfoOf(element).bits;
  const Tensor& codes = layer.Take("weight");
  const auto [rows, bytes] = codes.MatrixShape("U8");
  const int64_t columns = bytes * 8 / bits;
  if (bytes * 8 % bits != 0)
    codes.Refuse("rows of {} bytes hold no whole {}-bit codes", bytes, bits);
  QuantizedMatrix matrix = EmptyMatrix(codes, element, rows, columns, columns);
  matrix.scales = layer.Take("scales").ExpectShape({rows}).ReadFloats();
  const Bytes packed = codes.Read();
  if (!prepacked) {
    matrix.codes = UnpackRowsHighFirst(packed, rows, columns, bits);
    return matrix;
  }

  if (rows % kBlock != 0 || columns % kBlock != 0) {
    codes.Refuse("the prepacked layout needs multiples of {}, found {} × {}", kBlock, rows,
                 columns);
  }
  matrix.codes = Zeroed<Bytes>(rows * columns);
  const uint8_t* plane = packed.data();
  for (const int width : {1, 2, 4}) {
    if ((bits & width) == 0) continue;
    AppendPlane(plane, width, matrix);
    plane += rows * columns * width / 8;
  }
  return matrix;
}

Element ElementOf(const Config& config) {
  if (config["exponent_bits"].OneOf({2, 3}) == 3) {
    config["mantissa_bits"].OneOf({2});
    return Element::kE3M2;
  }
  return config["mantissa_bits"].OneOf({2, 3}) == 2 ? Element::kE2M2 : Element::kE2M3;
}

}  // namespace

LayerReader FpxScheme(const Config& config) {
  ExpectKnownKeys(config, {"exponent_bits", "mantissa_bits", "layout"});
  const Element element = ElementOf(config);
  const auto layout = config["layout"].As<std::string>();
  if (layout != "plain" && layout != "prepacked") {
    config["layout"].Refuse("expected plain or prepacked, found {:?}", layout);
  }
  return [=](LayerTensors& layer) { return ReadFpx(layer, element, layout == "prepacked"); };
}

}  // namespace qlinear
