// Where the 64 codes of a fragment lie in its words.
//
// A word is cut into equal cells, and consecutive codes form a set with one code for each cell. The
// codes of a set sit at the same place in their cells, so that one mask extracts them all. A cell
// holds as many whole codes as fit, and the last sets are pieced together from the spare bits.
//
// Word 0 of 3-bit codes in cells of 4 bits, where n.b is bit b of code n:
//
//   | 55.0 7.2 7.1 7.0 | ... | 49.0 1.2 1.1 1.0 | 48.0 0.2 0.1 0.0 |
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/arithmetic.h"
#include "kernels/format/element.h"

namespace qlinear {

inline constexpr int kFragmentCodes = 64;

constexpr int FragmentWords(int bits) { return 2 * bits; }

struct Piece {
  int word = 0;
  int shift = 0;      // Within each cell.
  int first_bit = 0;  // Of the code.
  int width = 0;

  constexpr uint32_t mask() const { return (1U << width) - 1; }
};

struct Packing {
  int bits = 0;
  int cell_bits = 0;

  constexpr int cells() const { return 32 / cell_bits; }
  constexpr uint32_t InEachCell(uint32_t value) const {
    return value * (UINT32_MAX / ((1U << cell_bits) - 1));
  }
  constexpr int most_pieces() const {
    return cell_bits % bits == 0 ? 1 : CeilDiv(bits, cell_bits % bits);
  }

  // Of width 0 where the set has fewer pieces.
  [[gnu::always_inline]] constexpr Piece PieceOf(int set, int index) const {
    const int whole = cell_bits / bits;
    const int spare = cell_bits % bits;
    const int pieced_set = set - whole * FragmentWords(bits);
    if (whole > 0 && (spare == 0 || pieced_set < 0)) {
      return {set / whole, set % whole * bits, 0, index == 0 ? bits : 0};
    }
    const int begin = pieced_set * bits;  // Among the spare bits of all words.
    const int word = begin / spare + index;
    const int first = std::max(begin, word * spare);
    const int end = std::min(begin + bits, (word + 1) * spare);
    return {word, whole * bits + first % spare, first - begin, end - first};
  }
};

// Numbers are decoded as two halves of a word, and a GPU looks bytes up by nibbles.
constexpr Packing PackingOf(Element element) {
  return {InfoOf(element).bits, InfoOf(element).is_codebook() ? 4 : 16};
}

}  // namespace qlinear
