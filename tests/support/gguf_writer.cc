#include "tests/support/gguf_writer.h"

#include <ranges>

#include "base/arithmetic.h"

namespace qlinear::test {
namespace {

struct BlockLayout {
  int values;
  size_t bytes;
  std::vector<size_t> halves;  // Where its F16 fields are.
};

BlockLayout LayoutOf(GgufType type) {
  using enum GgufType;
  switch (type) {
    case kQ40: return {32, 18, {0}};
    case kQ41: return {32, 20, {0, 2}};
    case kQ80: return {32, 34, {0}};
    case kQ10: return {128, 18, {0}};
    case kQ20: return {64, 18, {0}};
    case kQ4K: return {256, 144, {0, 2}};
    case kQ5K: return {256, 176, {0, 2}};
    default: return {256, 210, {208}};
  }
}

double DecodeWeight(GgufType type, std::string_view block, int e) {
  using enum GgufType;
  const auto half = [&](int at) { return ReadValues(FloatType::kF16, block.substr(at, 2))[0]; };
  const auto byte = [&](int at) { return static_cast<uint8_t>(block[at]); };
  const auto nibble = [&](int at, int which) { return byte(at) >> 4 * which & 15; };
  const int j = e / 32;
  const int l = e % 32;
  if (type == kQ10) return byte(2 + e / 8) >> e % 8 & 1 ? half(0) : -half(0);
  if (type == kQ20) return half(0) * ((byte(2 + e / 4) >> e % 4 * 2 & 3) - 1);
  if (type == kQ40) return half(0) * (nibble(2 + e % 16, e / 16) - 8);
  if (type == kQ41) return half(0) * nibble(4 + e % 16, e / 16) + half(2);
  if (type == kQ80) return half(0) * static_cast<int8_t>(byte(2 + e));
  if (type == kQ6K) {
    const int high = byte(128 + j / 4 * 32 + l) >> j % 4 * 2 & 3;
    const int code = nibble(j / 4 * 64 + j % 2 * 32 + l, j % 4 / 2) + 16 * high;
    return half(208) * static_cast<int8_t>(byte(192 + e / 16)) * (code - 32);
  }
  const int scale = j < 4 ? byte(4 + j) & 63 : nibble(8 + j, 0) + 16 * (byte(j) >> 6);
  const int minimum = j < 4 ? byte(8 + j) & 63 : nibble(8 + j, 1) + 16 * (byte(4 + j) >> 6);
  int code = nibble((type == kQ4K ? 16 : 48) + j / 2 * 32 + l, j % 2);
  if (type == kQ5K) code += 16 * (byte(16 + l) >> j & 1);
  return half(0) * scale * code - half(2) * minimum;
}

template <typename T>
void Append(std::string& file, T value) {
  file.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void AppendText(std::string& file, std::string_view text) {
  Append<uint64_t>(file, text.size());
  file += text;
}

void Align(std::string& bytes) { bytes.resize(RoundUp(bytes.size(), 32)); }

}  // namespace

std::string RandomGgufBlocks(Random& random, GgufType type, int64_t count) {
  const BlockLayout layout = LayoutOf(type);
  Bytes data = random.Codes(count / layout.values * static_cast<int64_t>(layout.bytes), 8);
  for (size_t block = 0; block < data.size(); block += layout.bytes) {
    for (const size_t at : layout.halves)
      Narrow(random.Normal(1, 1e-3F), FloatType::kF16, &data[block + at]);
  }
  return {data.begin(), data.end()};
}

Values DecodeGgufBlocks(GgufType type, std::string_view data) {
  const BlockLayout layout = LayoutOf(type);
  Values weights;
  for (; !data.empty(); data.remove_prefix(layout.bytes)) {
    for (int e = 0; e < layout.values; ++e) weights.push_back(DecodeWeight(type, data, e));
  }
  return weights;
}

std::string GgufFile(std::string_view architecture, const std::vector<GgufTensor>& tensors) {
  constexpr uint32_t kVersion = 3;
  constexpr uint32_t kString = 8;
  std::string header = "GGUF";
  Append(header, kVersion);
  Append<uint64_t>(header, tensors.size());
  Append<uint64_t>(header, 1);
  AppendText(header, "general.architecture");
  Append(header, kString);
  AppendText(header, architecture);

  std::string data;
  for (const GgufTensor& tensor : tensors) {
    AppendText(header, tensor.name);
    Append<uint32_t>(header, tensor.shape.size());
    for (const int64_t size : std::views::reverse(tensor.shape)) Append(header, size);
    Append(header, static_cast<uint32_t>(tensor.type));
    Align(data);
    Append<uint64_t>(header, data.size());
    data += tensor.data;
  }
  Align(header);
  return header + data;
}

}  // namespace qlinear::test
