#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/format/quantized_matrix.h"

namespace qlinear {

// A hash that is the same on every machine. It tells versions apart, and is no defence against
// someone who can write the checkpoints.
class Fingerprint {
 public:
  uint64_t value() const { return value_; }

  Fingerprint& Add(std::string_view text);
  Fingerprint& Add(const Bytes& bytes);
  Fingerprint& Add(const QuantizedMatrix& matrix);

 private:
  template <typename Items>
  void AddItems(const Items& items);

  uint64_t value_ = 0;
};

}  // namespace qlinear
