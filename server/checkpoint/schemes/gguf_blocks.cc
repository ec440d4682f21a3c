// GGUF's block types. Each block holds its own scales, and rows are whole blocks.
#include <algorithm>
#include <array>
#include <vector>

#include "base/memory.h"
#include "server/checkpoint/gguf.h"
#include "server/checkpoint/schemes/scheme.h"

namespace qlinear {
namespace {

float ReadF16(const uint8_t* bytes) {
  float value = 0;
  Widen(FloatType::kF16, bytes, {&value, 1});
  return value;
}

// Takes blocks in order.
struct Unpacked {
  uint8_t* codes;
  std::vector<float> scales;
  std::vector<float> offsets;

  // `count` low nibbles, then their high ones.
  void AddNibbles(const uint8_t* bytes, int count) {
    for (int i = 0; i < count; ++i) {
      codes[i] = bytes[i] & 15;
      codes[count + i] = bytes[i] >> 4;
    }
    codes += ptrdiff_t{2} * count;
  }

  // Q4_K and Q5_K: d and m, then eight 6-bit multipliers for each, in twelve bytes.
  void AddSixBitScales(const uint8_t* block) {
    const float d = ReadF16(block);
    const float m = ReadF16(block + 2);
    const uint8_t* s = block + 4;
    for (int j = 0; j < 8; ++j) {
      const int scale = j < 4 ? s[j] & 63 : (s[j + 4] & 15) | s[j - 4] >> 6 << 4;
      const int minimum = j < 4 ? s[j + 4] & 63 : s[j + 4] >> 4 | s[j] >> 6 << 4;
      scales.push_back(d * static_cast<float>(scale));
      offsets.push_back(-m * static_cast<float>(minimum));
    }
  }
};

void AddQ40(const uint8_t* block, Unpacked& out) {
  out.scales.push_back(ReadF16(block));
  out.AddNibbles(block + 2, 16);
}

void AddQ41(const uint8_t* block, Unpacked& out) {
  out.scales.push_back(ReadF16(block));
  out.offsets.push_back(ReadF16(block + 2));
  out.AddNibbles(block + 4, 16);
}

void AddQ80(const uint8_t* block, Unpacked& out) {
  out.scales.push_back(ReadF16(block));
  out.codes = std::transform(block + 2, block + 34, out.codes, [](int q) { return q ^ 0x80; });
}

void AddQ4K(const uint8_t* block, Unpacked& out) {
  out.AddSixBitScales(block);
  for (int at = 16; at < 144; at += 32) out.AddNibbles(block + at, 32);
}

void AddQ5K(const uint8_t* block, Unpacked& out) {
  uint8_t* codes = out.codes;
  out.AddSixBitScales(block);
  for (int at = 48; at < 176; at += 32) out.AddNibbles(block + at, 32);
  for (int j = 0; j < 8; ++j) {
    for (int l = 0; l < 32; ++l) *codes++ |= (block[16 + l] >> j & 1) << 4;
  }
}

void AddQ6K(const uint8_t* block, Unpacked& out) {
  uint8_t* codes = out.codes;
  for (int at = 0; at < 128; at += 64) out.AddNibbles(block + at, 64);
  for (int j = 0; j < 8; ++j) {
    for (int l = 0; l < 32; ++l) *codes++ |= (block[128 + j / 4 * 32 + l] >> j % 4 * 2 & 3) << 4;
  }
  const float d = ReadF16(block + 208);
  for (int i = 0; i < 16; ++i) {
    out.scales.push_back(d * static_cast<float>(LoadAs<int8_t>(block + 192, i)));
  }
}

struct BlockReader {
  std::string_view type;
  Element element;
  int group_size;
  uint8_t zero;
  FloatType scale_type;  // The K-quants' products need F32 to stay exact.
  void (*add)(const uint8_t* block, Unpacked& out);
};

constexpr std::array<BlockReader, 6> kReaders{{
    {"Q4_0", Element::kU4, 32, 8, FloatType::kF16, AddQ40},
    {"Q4_1", Element::kU4, 32, 0, FloatType::kF16, AddQ41},
    {"Q8_0", Element::kU8, 32, 128, FloatType::kF16, AddQ80},
    {"Q4_K", Element::kU4, 32, 0, FloatType::kF32, AddQ4K},
    {"Q5_K", Element::kU5, 32, 0, FloatType::kF32, AddQ5K},
    {"Q6_K", Element::kU6, 16, 32, FloatType::kF32, AddQ6K},
}};

}  // namespace

QuantizedMatrix ReadGgufBlocks(LayerTensors& layer) {
  const Tensor& tensor = layer.Take("weight");
  const auto* reader = std::ranges::find(kReaders, tensor.dtype, &BlockReader::type);
  if (reader == kReaders.end()) tensor.Refuse("the GGUF type {} is not supported", tensor.dtype);
  const auto [rows, columns] = tensor.MatrixShape(tensor.dtype);

  QuantizedMatrix matrix = EmptyMatrix(tensor, reader->element, rows, columns, reader->group_size);
  matrix.zero = reader->zero;
  matrix.codes = Zeroed<Bytes>(rows * columns);
  Unpacked out{.codes = matrix.codes.data()};
  const Bytes blocks = tensor.Read();
  const int block_bytes = GgufBlockBytes(tensor.dtype);
  for (size_t at = 0; at < blocks.size(); at += block_bytes) reader->add(&blocks[at], out);
  matrix.scales = tensor.ExpectFinite(FloatArray::From(out.scales, reader->scale_type));
  matrix.offsets = tensor.ExpectFinite(FloatArray::From(out.offsets, reader->scale_type));
  return matrix;
}

}  // namespace qlinear
