// What the packers share.
#pragma once

#include <fmt/format.h>

#include "tests/support/packers.h"

namespace qlinear::test {

inline int BitsOf(const QuantizedMatrix& matrix) { return InfoOf(matrix.element).bits; }

inline MatrixSpec AwkwardSpec(Random& random, Element element, int row_step = 1,
                              int column_step = 1) {
  return {.element = element,
          .rows = int64_t{row_step} * random.Between(1, std::max(3, 40 / row_step)),
          .columns = int64_t{column_step} * random.Between(1, std::max(3, 300 / column_step)),
          .scale_type = random.Pick({FloatType::kF16, FloatType::kBF16, FloatType::kF32})};
}

// A config's group size: -1 stands for the whole row.
inline int64_t GroupSize(const MatrixSpec& spec) {
  return spec.group_columns == 0 ? -1 : spec.group_columns;
}

template <typename... Args>
PackedLayer Finish(const CheckpointWriter& writer, const QuantizedMatrix& matrix,
                   fmt::format_string<Args...> keys, Args&&... args) {
  return {writer.Serialize(),
          fmt::format(R"({{"quantization_config": {{{}}}}})",
                      fmt::format(keys, std::forward<Args>(args)...)),
          WeightsOf(matrix)};
}

// For the formats that fill a byte from its highest bit.
inline Bytes PackHighFirst(const Bytes& fields, int bits) {
  Bytes packed(CeilDiv<size_t>(fields.size() * bits, 8));
  for (size_t i = 0; i < fields.size() * bits; ++i) {
    packed[i / 8] |= (fields[i / bits] >> (bits - 1 - i % bits) & 1) << (7 - i % 8);
  }
  return packed;
}

// In scaled_packers.cc.
PackedLayer Fp8(Random& random);
PackedLayer ModelOpt(Random& random);
PackedLayer BitsAndBytes4(Random& random);
PackedLayer BitsAndBytes8(Random& random);
PackedLayer Mlx(Random& random);

}  // namespace qlinear::test
