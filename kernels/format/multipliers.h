// Two-level scales: a group of 256 columns has one scale, and each short span in it has a small
// multiplier for that scale. Offsets have multipliers of their own.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/format/element.h"
#include "kernels/format/float_type.h"

namespace qlinear {

inline constexpr int kMultipliedColumns = 256;

// What the code of a multiplier stands for.
enum class MultiplierType : uint8_t {
  kNone,
  kByte,            // code − 128
  kNibble,          // code
  kCenteredNibble,  // code − 7.5
  kLookedUp,        // An entry of the matrix's table. Its addend joins the product.
};

constexpr int BitsOf(MultiplierType type) {
  if (type == MultiplierType::kNone) return 0;
  return type == MultiplierType::kByte || type == MultiplierType::kLookedUp ? 8 : 4;
}

constexpr float ZeroOf(MultiplierType type) {
  if (type == MultiplierType::kByte) return 128;
  return type == MultiplierType::kCenteredNibble ? 7.5F : 0;
}

struct TwoLevelKind {
  Element element = Element::kF16;
  int span = 0;
  MultiplierType type = MultiplierType::kNone;
  bool has_offsets = false;
  FloatType scale_type = FloatType::kF16;

  bool operator==(const TwoLevelKind&) const = default;
};

// What the tensor-core loop is compiled for. Of type kNone where it has nothing.
constexpr TwoLevelKind TunedTwoLevelKind(Element element, int span) {
  using enum Element;
  using enum MultiplierType;
  constexpr auto kKinds = std::to_array<TwoLevelKind>({
      {kU2, 16, kNibble, true},                                 // Q2_K
      {kU3, 16, kByte},                                         // Q3_K
      {kU4, 32, kByte, true},                                   // Q4_K
      {kU5, 32, kByte, true},                                   // Q5_K
      {kU6, 16, kByte},                                         // Q6_K
      {kCodebook2, 32, kByte},                                  // IQ1_S
      {kCodebook2, 8, kCenteredNibble},                         // IQ1_M
      {kCodebook3, 32, kByte},                                  // IQ2_XXS
      {kCodebook3, 16, kByte},                                  // IQ2_XS, IQ2_S
      {kCodebook4, 32, kByte},                                  // IQ3_XXS, IQ3_S, IQ4_XS
      {kWideCodebook4, 64, kLookedUp, false, FloatType::kF32},  // bitsandbytes' nested scales
  });
  for (const TwoLevelKind& kind : kKinds) {
    if (kind.element == element && kind.span == span) return kind;
  }
  return {};
}

}  // namespace qlinear
