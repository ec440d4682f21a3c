// GGUF's IQ1, IQ2 and IQ3 types. A block holds indices into a grid of points, each of four or eight
// weights. A weight takes few values, so the points are expanded into codes for a small codebook.
#include <array>
#include <bit>

#include "base/arithmetic.h"
#include "server/checkpoint/schemes/gguf_blocks.h"
#include "server/checkpoint/schemes/gguf_grid_points.h"

namespace qlinear {
namespace {

// A point's magnitudes become the low bits of the codes, and `signs` their top bits.
template <int kWeights>
void AddPoint(uint16_t point, uint32_t signs, BlockSink& sink) {
  constexpr int kBits = kWeights == 8 ? 2 : 3;
  uint8_t* codes = sink.Codes(kWeights);
  for (int i = 0; i < kWeights; ++i)
    codes[i] = (point >> i * kBits & ((1 << kBits) - 1)) | (signs >> i & 1) << kBits;
}

// Seven are stored, and the eighth makes their count even.
uint32_t EightSigns(uint32_t bits) { return (bits & 127) | std::popcount(bits & 127) % 2 << 7; }

int NibbleAt(const uint8_t* bytes, int index) { return bytes[index / 2] >> index % 2 * 4 & 15; }

void AddOddMultiplier(uint32_t stored, BlockSink& sink) {
  sink.Multiplier(ByteCode(2 * static_cast<int>(stored) + 1));
}

void UnpackIq2Xxs(const uint8_t* block, BlockSink& sink) {
  sink.Scale(block);
  for (const uint8_t* span = block + 2; span < block + 66; span += 8) {
    const auto rest = LoadAs<uint32_t>(span, 1);
    AddOddMultiplier(rest >> 28, sink);
    for (int i = 0; i < 4; ++i)
      AddPoint<8>(kIq2XxsPoints[span[i]], EightSigns(rest >> 7 * i), sink);
  }
}

void UnpackIq2Xs(const uint8_t* block, BlockSink& sink) {
  sink.Scale(block);
  for (int i = 0; i < 32; ++i) {
    const uint32_t entry = LoadAs<uint16_t>(block + 2, i);
    AddPoint<8>(kIq2XsPoints[entry % 512], EightSigns(entry / 512), sink);
  }
  for (int i = 0; i < 16; ++i) AddOddMultiplier(NibbleAt(block + 66, i), sink);
}

void UnpackIq2S(const uint8_t* block, BlockSink& sink) {
  sink.Scale(block);
  for (int i = 0; i < 32; ++i) {
    const int high = block[66 + i / 4] >> i % 4 * 2 & 3;
    AddPoint<8>(kIq2SPoints[block[2 + i] | high << 8], block[34 + i], sink);
  }
  for (int i = 0; i < 16; ++i) AddOddMultiplier(NibbleAt(block + 74, i), sink);
}

void UnpackIq3Xxs(const uint8_t* block, BlockSink& sink) {
  sink.Scale(block);
  for (int i = 0; i < 64; ++i) {
    const auto rest = LoadAs<uint32_t>(block + 66, i / 8);
    if (i % 8 == 0) AddOddMultiplier(rest >> 28, sink);
    AddPoint<4>(kIq3XxsPoints[block[2 + i]], EightSigns(rest >> i % 8 / 2 * 7) >> i % 2 * 4, sink);
  }
}

void UnpackIq3S(const uint8_t* block, BlockSink& sink) {
  sink.Scale(block);
  for (int i = 0; i < 64; ++i) {
    const int high = block[66 + i / 8] >> i % 8 & 1;
    AddPoint<4>(kIq3SPoints[block[2 + i] | high << 8], NibbleAt(block + 74, i), sink);
  }
  for (int i = 0; i < 8; ++i) AddOddMultiplier(NibbleAt(block + 106, i), sink);
}

// IQ1's weights are −1, 0 or 1, shifted up or down by an eighth. Those that are shifted down are
// the negatives of those that are shifted up, so a negative multiplier gives them one codebook.
void AddIq1Point(int index, bool is_down, BlockSink& sink) {
  constexpr uint16_t kAllTwos = 0xaaaa;
  AddPoint<8>(is_down ? kAllTwos - kIq1Points[index] : kIq1Points[index], 0, sink);
}

void UnpackIq1S(const uint8_t* block, BlockSink& sink) {
  sink.Scale(block);
  for (int span = 0; span < 8; ++span) {
    const int rest = LoadAs<uint16_t>(block + 34, span);
    const bool is_down = rest >> 15 != 0;
    sink.Multiplier(ByteCode((2 * (rest >> 12 & 7) + 1) * (is_down ? -1 : 1)));
    for (int i = 0; i < 4; ++i)
      AddIq1Point(block[2 + 4 * span + i] | (rest >> 3 * i & 7) << 8, is_down, sink);
  }
}

// Its scale is spread over the top nibbles of the four words that hold the multipliers.
void UnpackIq1M(const uint8_t* block, BlockSink& sink) {
  const uint8_t* words = block + 48;
  const auto byte = [&](int at) -> uint8_t { return words[at + 1] >> 4 | (words[at + 3] & 0xf0); };
  sink.Scale(std::array{byte(0), byte(4)}.data());
  for (int i = 0; i < 32; ++i) {
    const int rest = NibbleAt(block + 32, i);
    const int size = LoadAs<uint16_t>(words, i / 8) >> i % 8 / 2 * 3 & 7;
    const bool is_down = rest >= 8;
    sink.Multiplier(is_down ? 7 - size : 8 + size);
    AddIq1Point(block[i] | (rest & 7) << 8, is_down, sink);
  }
}

constexpr auto kIq1Values = std::to_array<float>({-7, 1, 9, 0});
constexpr auto kIq2Values = std::to_array<float>({8, 25, 43, 0, -8, -25, -43, 0});
constexpr auto kIq3XxsValues =
    std::to_array<float>({4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62});
constexpr auto kIq3SValues =
    std::to_array<float>({1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15});

}  // namespace

std::span<const GgufType> GgufGridTypes() {
  using enum Element;
  static constexpr auto kTypes = std::to_array<GgufType>({
      {19, "IQ1_S", 256, 50, UnpackIq1S, kCodebook2, 32, 0, true, kIq1Values, 0.125F},
      {29, "IQ1_M", 256, 56, UnpackIq1M, kCodebook2, 8, 0, true, kIq1Values, 0.25F},
      {16, "IQ2_XXS", 256, 66, UnpackIq2Xxs, kCodebook3, 32, 0, true, kIq2Values, 0.125F},
      {17, "IQ2_XS", 256, 74, UnpackIq2Xs, kCodebook3, 16, 0, true, kIq2Values, 0.125F},
      {22, "IQ2_S", 256, 82, UnpackIq2S, kCodebook3, 16, 0, true, kIq2Values, 0.125F},
      {18, "IQ3_XXS", 256, 98, UnpackIq3Xxs, kCodebook4, 32, 0, true, kIq3XxsValues, 0.25F},
      {21, "IQ3_S", 256, 110, UnpackIq3S, kCodebook4, 32, 0, true, kIq3SValues},
  });
  return kTypes;
}

}  // namespace qlinear
