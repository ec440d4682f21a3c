// GGUF's types. Each block holds its own scales, and rows are whole blocks.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/format/quantized_matrix.h"

namespace qlinear {

// Takes the parts of consecutive blocks into a matrix that has room for them.
class BlockSink {
 public:
  explicit BlockSink(QuantizedMatrix& matrix) : matrix_(matrix), codes_(matrix.codes.data()) {}

  // The next `count` codes, to be filled in.
  uint8_t* Codes(int count) { return (codes_ += count) - count; }
  // These copy a value of the matrix's scale type.
  void Scale(const uint8_t* value) { Append(value, matrix_.scales); }
  void Offset(const uint8_t* value) { Append(value, matrix_.offsets); }
  void Multiplier(int code) { matrix_.multipliers.of_scales.push_back(code); }
  void OffsetMultiplier(int code) { matrix_.multipliers.of_offsets.push_back(code); }

 private:
  static void Append(const uint8_t* value, FloatArray& to) {
    for (int i = 0; i < SizeOf(to.type); ++i) to.bytes.push_back(value[i]);
  }

  QuantizedMatrix& matrix_;
  uint8_t* codes_;
};

// The code of a multiplier of type kByte.
constexpr int ByteCode(int multiplier) { return multiplier + 128; }

struct GgufType {
  uint32_t id = 0;
  std::string_view name;
  int block_values = 1;
  int block_bytes = 0;  // 0 where it is unknown.

  // The rest is set for the types that are read as blocks.
  void (*unpack)(const uint8_t* block, BlockSink& sink) = nullptr;
  Element element = Element::kF16;
  int span = 0;  // Of a multiplier if there are any, and else of a scale.
  uint8_t zero = 0;
  bool has_multipliers = false;  // As TunedTwoLevelKind has them.
  std::span<const float> codebook;
  float factor = 1;
};

std::span<const GgufType> GgufTypes();
// Those among them whose blocks hold indices into a grid of several weights.
std::span<const GgufType> GgufGridTypes();

}  // namespace qlinear
