// The floating-point types of activations and scales, and conversions on the host.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace qlinear {

using Bytes = std::vector<uint8_t>;

enum class FloatType : uint8_t { kF16, kBF16, kF32, kE4M3, kE8M0 };

constexpr int SizeOf(FloatType type) {
  if (type == FloatType::kF32) return 4;
  return type == FloatType::kF16 || type == FloatType::kBF16 ? 2 : 1;
}

// As safetensors spells it.
std::string_view NameOf(FloatType type);

// Exact. `from` need not be aligned.
void Widen(FloatType type, const void* from, std::span<float> to);

// Rounds to nearest even. Past its range E4M3 saturates and the others give infinity. Not for E8M0.
void Narrow(std::span<const float> from, FloatType type, void* to);

bool AllFinite(FloatType type, const void* values, int64_t count);

// Values that keep the type that they were stored in.
struct FloatArray {
  FloatType type = FloatType::kF32;
  Bytes bytes;

  static FloatArray From(std::span<const float> values, FloatType type = FloatType::kF32);

  bool empty() const { return bytes.empty(); }
  int64_t size() const { return std::ssize(bytes) / SizeOf(type); }
  std::vector<float> Widened() const;
};

}  // namespace qlinear
