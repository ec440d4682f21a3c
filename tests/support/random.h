#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

#include "kernels/format/quantized_matrix.h"

namespace qlinear::test {

struct MatrixSpec {
  Element element = Element::kU4;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t group_columns = 0;  // 0 gives each row one group.
  int64_t group_rows = 1;
  FloatType scale_type = FloatType::kF16;
  bool zeros = false;
  bool offsets = false;
  bool scales_divide = false;
  bool act_order = false;
  bool bias = false;
  // With these, the columns must be whole groups of kMultipliedColumns.
  MultiplierType multipliers = MultiplierType::kNone;
  int multiplier_span = 0;
};

// The kind that the tensor-core loop is compiled for, which must exist.
MatrixSpec TwoLevelSpec(Element element, int span);
// One spec for each kind of record and each group that the tensor-core kernels are compiled for.
std::vector<MatrixSpec> TunedSpecs(Element element);

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  // Both ends are included.
  int Between(int low, int high) { return std::uniform_int_distribution(low, high)(engine_); }
  bool Coin() { return Between(0, 1) == 1; }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, static_cast<int>(choices.size()) - 1)];
  }

  std::vector<float> Normal(int64_t count, float deviation = 1);
  Bytes Codes(int64_t count, int bits);
  std::vector<float> Codebook(Element element);
  // Its weights keep an input of unit variance at about that size.
  QuantizedMatrix Matrix(const MatrixSpec& spec);

 private:
  std::mt19937_64 engine_;
};

}  // namespace qlinear::test
