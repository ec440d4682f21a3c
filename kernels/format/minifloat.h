#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace qlinear {

// 2^exponent, for the exponents of normal floats.
constexpr float Exp2(int exponent) { return std::bit_cast<float>((exponent + 127) << 23); }

// A sign bit, then exponent and mantissa bits as in IEEE 754, with subnormals. Infinities and NaNs,
// which only some such types have, are the caller's business.
struct Minifloat {
  int exponent_bits = 0;
  int mantissa_bits = 0;

  constexpr int magnitude_bits() const { return exponent_bits + mantissa_bits; }
  constexpr uint32_t magnitude_mask() const { return (1U << magnitude_bits()) - 1; }
  constexpr int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  constexpr float subnormal_step() const { return Exp2(1 - bias() - mantissa_bits); }
  // What turns this type's exponent field, moved into a float's, into a float's exponent.
  constexpr uint32_t rebias() const { return (127 - bias()) << 23; }

  constexpr float Decode(uint32_t code) const {
    const uint32_t magnitude = code & magnitude_mask();
    const float value = magnitude >> mantissa_bits == 0
                            ? static_cast<float>(magnitude) * subnormal_step()
                            : std::bit_cast<float>((magnitude << (23 - mantissa_bits)) + rebias());
    return (code >> magnitude_bits() & 1) != 0 ? -value : value;
  }

  // Rounds to nearest, ties to even, and stops at the magnitude code `largest`.
  constexpr uint32_t Encode(float value, uint32_t largest) const {
    const uint32_t sign = std::bit_cast<uint32_t>(value) >> 31;
    const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7fffffff;
    const auto size = std::bit_cast<float>(bits);
    const int dropped = 23 - mantissa_bits;
    // Adding 2^23 rounds to an integer, and leaves it in the mantissa.
    const uint32_t magnitude =
        size < Exp2(1 - bias())
            ? std::bit_cast<uint32_t>(size / subnormal_step() + Exp2(23)) & 0x7fffff
            : (bits - rebias() + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
    return sign << magnitude_bits() | std::min(magnitude, largest);
  }
};

}  // namespace qlinear
