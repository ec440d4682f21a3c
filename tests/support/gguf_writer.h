#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/random.h"
#include "tests/support/reference.h"

namespace qlinear::test {

enum class GgufType : uint8_t {
  kF32 = 0,
  kQ40 = 2,
  kQ41 = 3,
  kQ80 = 8,
  kQ4K = 12,
  kQ5K,
  kQ6K,
  kQ10 = 41,
  kQ20
};

struct GgufTensor {
  std::string name;
  GgufType type = GgufType::kF32;
  std::vector<int64_t> shape;  // Outermost first.
  std::string data;
};

// Random blocks for `count` weights, a multiple of the type's block.
std::string RandomGgufBlocks(Random& random, GgufType type, int64_t count);
Values DecodeGgufBlocks(GgufType type, std::string_view data);

std::string GgufFile(std::string_view architecture, const std::vector<GgufTensor>& tensors);

}  // namespace qlinear::test
