// The types that a single weight is stored in. Kernels know these, and no file format.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "kernels/format/minifloat.h"

namespace qlinear {

enum class Element : uint8_t {
  kU2,
  kU3,
  kU4,
  kU5,
  kU6,
  kU8,
  kE2M1,
  kE2M2,
  kE2M3,
  kE3M2,
  kE4M3,
  // The code picks one of the matrix's own values, which are exact in both F16 and BF16.
  kCodebook2,
  kCodebook3,
  kCodebook4,
  kWideCodebook4,  // Its values are any floats, as NF4's are.
  kF16,
  kBF16,
  kF32,
};
inline constexpr int kElementCount = static_cast<int>(Element::kF32) + 1;

enum class ElementKind : uint8_t { kInteger, kFloat, kCodebook };

struct ElementInfo {
  std::string_view name;
  ElementKind kind = ElementKind::kInteger;
  int bits = 0;
  Minifloat format;  // Of a float.
  // The group widths, or-ed together, that the tensor-core loop is compiled for. Each one costs
  // build time, so only those of real checkpoints are here. 128 also serves every wider group.
  int tuned_spans = 0;

  constexpr bool is_integer() const { return kind == ElementKind::kInteger; }
  constexpr bool is_float() const { return kind == ElementKind::kFloat; }
  constexpr bool is_codebook() const { return kind == ElementKind::kCodebook; }
  constexpr bool is_dense() const { return bits >= 16; }
  // FP4 comes with E4M3 or E8M0 scales, and the other elements with 16- or 32-bit ones.
  constexpr bool has_byte_scales() const { return bits == 4 && is_float(); }
  // Bytes per code before packing.
  constexpr int code_bytes() const { return (bits + 7) / 8; }
};

constexpr ElementInfo InfoOf(Element element) {
  using enum ElementKind;
  constexpr std::array<ElementInfo, kElementCount> kElements{{
      {"int2", kInteger, 2, {}, 32 | 64 | 128},
      {"int3", kInteger, 3, {}, 32 | 64 | 128},
      {"int4", kInteger, 4, {}, 32 | 64 | 128},
      {"int5", kInteger, 5, {}, 32 | 64},
      {"int6", kInteger, 6, {}, 32 | 64},
      {"int8", kInteger, 8, {}, 32 | 64 | 128},
      {"fp4_e2m1", kFloat, 4, {2, 1}, 16 | 32},
      {"fp5_e2m2", kFloat, 5, {2, 2}, 128},
      {"fp6_e2m3", kFloat, 6, {2, 3}, 128},
      {"fp6_e3m2", kFloat, 6, {3, 2}, 128},
      {"fp8_e4m3", kFloat, 8, {4, 3}, 128},
      {"codebook2", kCodebook, 2, {}, 0},
      {"codebook3", kCodebook, 3, {}, 0},
      {"codebook4", kCodebook, 4, {}, 32},
      {"codebook4_wide", kCodebook, 4, {}, 64},
      {"fp16", kFloat, 16, {5, 10}, 128},
      {"bf16", kFloat, 16, {8, 7}, 128},
      {"fp32", kFloat, 32, {8, 23}, 0},
  }};
  return kElements[static_cast<int>(element)];
}

template <Element kElement>
using ElementConstant = std::integral_constant<Element, kElement>;

// Calls `visit` with the element as a compile-time constant.
template <int kIndex = 0, typename Visitor>
auto VisitElement(Element element, const Visitor& visit) {
  if constexpr (kIndex + 1 < kElementCount) {
    if (static_cast<int>(element) != kIndex) return VisitElement<kIndex + 1>(element, visit);
  }
  return visit(ElementConstant<static_cast<Element>(kIndex)>{});
}

}  // namespace qlinear
