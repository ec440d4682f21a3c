#include "server/checkpoint/schemes/gguf_blocks.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/memory.h"
#include "kernels/format/tile.h"
#include "server/checkpoint/schemes/scheme.h"

namespace qlinear {
namespace {

// The usual arrangement: the lowest field of each of `run` bytes, then the next field of each, and
// so on to the next run. The fields are or-ed into the codes from bit `shift`.
template <int kBits, int kRun>
uint8_t* Spread(const uint8_t* __restrict bytes, int count, uint8_t* codes, int shift = 0) {
  for (uint8_t* to = codes; to < codes + count; bytes += kRun) {
    for (int field = 0; field < 8; field += kBits) {
      for (int i = 0; i < kRun; ++i) *to++ |= (bytes[i] >> field & ((1 << kBits) - 1)) << shift;
    }
  }
  return codes;
}

// Q4_0, Q4_1, Q5_0, Q5_1 and IQ4_NL.
template <int kBits, bool kHasOffset>
void UnpackSmallBlock(const uint8_t* block, BlockSink& sink) {
  sink.Scale(block);
  if (kHasOffset) sink.Offset(block += 2);
  uint8_t* codes = Spread<4, 16>(block + (kBits == 5 ? 6 : 2), 32, sink.Codes(32));
  if (kBits == 5) Spread<1, 1>(block + 2, 32, codes, 4);
}

void UnpackQ80(const uint8_t* block, BlockSink& sink) {
  sink.Scale(block);
  std::transform(block + 2, block + 34, sink.Codes(32), [](int q) { return q ^ 0x80; });
}

// Its codes of −1 and 1 become 0 and 2.
void UnpackQ10(const uint8_t* block, BlockSink& sink) {
  sink.Scale(block);
  Spread<1, 1>(block + 2, 128, sink.Codes(128), 1);
}

void UnpackQ20(const uint8_t* block, BlockSink& sink) {
  sink.Scale(block);
  Spread<2, 1>(block + 2, 64, sink.Codes(64));
}

// K-quants subtract their minimum.
void AddNegatedOffset(const uint8_t* minimum, BlockSink& sink) {
  sink.Offset(std::array<uint8_t, 2>{minimum[0], static_cast<uint8_t>(minimum[1] ^ 0x80)}.data());
}

void UnpackQ2K(const uint8_t* block, BlockSink& sink) {
  for (int i = 0; i < 16; ++i) {
    sink.Multiplier(block[i] & 15);
    sink.OffsetMultiplier(block[i] >> 4);
  }
  Spread<2, 32>(block + 16, 256, sink.Codes(256));
  sink.Scale(block + 80);
  AddNegatedOffset(block + 82, sink);
}

void UnpackQ3K(const uint8_t* block, BlockSink& sink) {
  Spread<1, 32>(block, 256, Spread<2, 32>(block + 32, 256, sink.Codes(256)), 2);
  std::array<uint8_t, 16> scales{};
  Spread<2, 4>(block + 104, 16, Spread<4, 8>(block + 96, 16, scales.data()), 4);
  for (const int scale : scales) sink.Multiplier(ByteCode(scale - 32));
  sink.Scale(block + 108);
}

// Q4_K and Q5_K. Twelve bytes hold eight 6-bit multipliers for the scale, and eight for the
// minimum.
template <int kBits>
void UnpackMiddleK(const uint8_t* block, BlockSink& sink) {
  sink.Scale(block);
  AddNegatedOffset(block + 2, sink);
  const uint8_t* s = block + 4;
  for (int j = 0; j < 8; ++j) {
    sink.Multiplier(ByteCode(j < 4 ? s[j] & 63 : (s[j + 4] & 15) | s[j - 4] >> 6 << 4));
    sink.OffsetMultiplier(ByteCode(j < 4 ? s[j + 4] & 63 : s[j + 4] >> 4 | s[j] >> 6 << 4));
  }
  uint8_t* codes = Spread<4, 32>(block + (kBits == 5 ? 48 : 16), 256, sink.Codes(256));
  if (kBits == 5) Spread<1, 32>(block + 16, 256, codes, 4);
}

void UnpackQ6K(const uint8_t* block, BlockSink& sink) {
  Spread<2, 32>(block + 128, 256, Spread<4, 64>(block, 256, sink.Codes(256)), 4);
  for (int i = 0; i < 16; ++i) sink.Multiplier(ByteCode(LoadAs<int8_t>(block + 192, i)));
  sink.Scale(block + 208);
}

void UnpackIq4Xs(const uint8_t* block, BlockSink& sink) {
  sink.Scale(block);
  std::array<uint8_t, 8> scales{};
  Spread<2, 1>(block + 2, 8, Spread<4, 1>(block + 4, 8, scales.data()), 4);
  for (const int scale : scales) sink.Multiplier(ByteCode(scale - 32));
  Spread<4, 16>(block + 8, 256, sink.Codes(256));
}

// A byte is a fraction of 256, whose first digits in base 3 are codes.
void UnpackTq10(const uint8_t* block, BlockSink& sink) {
  for (const auto& [run, digits] : {std::pair(32, 5), {16, 5}, {4, 4}}) {
    for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3) {
      std::transform(block, block + run, sink.Codes(run),
                     [&](int byte) { return byte * power % 256 * 3 / 256; });
    }
    block += run;
  }
  sink.Scale(block);
}

void UnpackTq20(const uint8_t* block, BlockSink& sink) {
  Spread<2, 32>(block, 256, sink.Codes(256));
  sink.Scale(block + 64);
}

void UnpackMxfp4(const uint8_t* block, BlockSink& sink) {
  sink.Scale(block);
  Spread<4, 16>(block + 1, 32, sink.Codes(32));
}

// Its scales have no sign, and take E4M3's NaN for zero.
void UnpackNvfp4(const uint8_t* block, BlockSink& sink) {
  for (int i = 0; i < 4; ++i) {
    const uint8_t scale = block[i] == 0x7f ? 0 : block[i] & 0x7f;
    sink.Scale(&scale);
  }
  Spread<4, 8>(block + 4, 64, sink.Codes(64));
}

// The format's own values, from ggml (MIT licence, © the ggml authors).
constexpr auto kIq4Values = std::to_array<float>(
    {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113});

std::vector<GgufType> ListTypes() {
  using enum Element;
  std::vector<GgufType> types{
      {0, "F32", 1, 4},
      {1, "F16", 1, 2},
      {30, "BF16", 1, 2},
      {2, "Q4_0", 32, 18, UnpackSmallBlock<4, false>, kU4, 32, 8},
      {3, "Q4_1", 32, 20, UnpackSmallBlock<4, true>, kU4, 32},
      {6, "Q5_0", 32, 22, UnpackSmallBlock<5, false>, kU5, 32, 16},
      {7, "Q5_1", 32, 24, UnpackSmallBlock<5, true>, kU5, 32},
      {8, "Q8_0", 32, 34, UnpackQ80, kU8, 32, 128},
      {41, "Q1_0", 128, 18, UnpackQ10, kU2, 128, 1},
      {42, "Q2_0", 64, 18, UnpackQ20, kU2, 64, 1},
      {10, "Q2_K", 256, 84, UnpackQ2K, kU2, 16, 0, true},
      {11, "Q3_K", 256, 110, UnpackQ3K, kU3, 16, 4, true},
      {12, "Q4_K", 256, 144, UnpackMiddleK<4>, kU4, 32, 0, true},
      {13, "Q5_K", 256, 176, UnpackMiddleK<5>, kU5, 32, 0, true},
      {14, "Q6_K", 256, 210, UnpackQ6K, kU6, 16, 32, true},
      {20, "IQ4_NL", 32, 18, UnpackSmallBlock<4, false>, kCodebook4, 32, 0, false, kIq4Values},
      {23, "IQ4_XS", 256, 136, UnpackIq4Xs, kCodebook4, 32, 0, true, kIq4Values},
      {34, "TQ1_0", 256, 54, UnpackTq10, kU2, 256, 1},
      {35, "TQ2_0", 256, 66, UnpackTq20, kU2, 256, 1},
      {39, "MXFP4", 32, 17, UnpackMxfp4, kE2M1, 32},
      {40, "NVFP4", 64, 36, UnpackNvfp4, kE2M1, 16},
      // These hold activations or indices, and never weights.
      {9, "Q8_1"},
      {15, "Q8_K"},
      {26, "I32", 1, 4}};
  types.insert(types.end(), GgufGridTypes().begin(), GgufGridTypes().end());
  return types;
}

QuantizedMatrix ReadBlocks(const Tensor& tensor) {
  const auto type = std::ranges::find(GgufTypes(), tensor.dtype, &GgufType::name);
  if (type == GgufTypes().end() || type->unpack == nullptr)
    tensor.Refuse("the GGUF type {} is not supported", tensor.dtype);
  const auto [rows, columns] = tensor.MatrixShape(tensor.dtype);

  QuantizedMatrix matrix = EmptyMatrix(tensor, type->element, rows, columns,
                                       type->has_multipliers ? kMultipliedColumns : type->span);
  matrix.codes = Zeroed<Bytes>(rows * columns);
  matrix.codebook.assign(type->codebook.begin(), type->codebook.end());
  matrix.factor = type->factor;
  matrix.zero = type->zero;
  matrix.scales.type = matrix.offsets.type =
      InfoOf(type->element).has_byte_scales() ? ByteScaleType(type->span) : FloatType::kF16;
  if (type->has_multipliers)
    matrix.multipliers = {TunedTwoLevelKind(type->element, type->span).type, type->span};

  BlockSink sink(matrix);
  const Bytes blocks = tensor.Read();
  for (size_t at = 0; at < blocks.size(); at += type->block_bytes) type->unpack(&blocks[at], sink);
  matrix.scales = tensor.ExpectFinite(std::move(matrix.scales));
  matrix.offsets = tensor.ExpectFinite(std::move(matrix.offsets));
  return matrix;
}

}  // namespace

std::span<const GgufType> GgufTypes() {
  static const std::vector<GgufType> kTypes = ListTypes();
  return kTypes;
}

QuantizedMatrix ReadGgufLayer(LayerTensors& layer) {
  const Tensor& weight = layer.Take("weight");
  QuantizedMatrix matrix = weight.float_type() ? ReadDense(layer) : ReadBlocks(weight);
  // NVFP4's second level, or an expert's own factor.
  if (const Tensor* scale = layer.TakeOptional("scale")) {
    if (layer.Has("bias")) scale->Refuse("readers differ on whether it also scales the bias");
    matrix.factor *= ReadScalar(*scale);
  }
  return matrix;
}

}  // namespace qlinear
