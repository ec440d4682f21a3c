#include "server/model/fingerprint.h"

#include <fmt/format.h>
#include <xxhash.h>

namespace qlinear {

template <typename Items>
void Fingerprint::AddItems(const Items& items) {
  value_ = XXH3_64bits_withSeed(items.data(), items.size() * sizeof(items[0]), value_);
}

Fingerprint& Fingerprint::Add(std::string_view text) {
  AddItems(text);
  return *this;
}

Fingerprint& Fingerprint::Add(const Bytes& bytes) {
  AddItems(bytes);
  return *this;
}

Fingerprint& Fingerprint::Add(const QuantizedMatrix& matrix) {
  Add(fmt::format("{} {} {} {} {} {} {} {} {} {}", InfoOf(matrix.element).name, matrix.rows,
                  matrix.columns, matrix.group_rows, matrix.group_columns,
                  NameOf(matrix.scales.type), NameOf(matrix.offsets.type), matrix.factor,
                  matrix.zero, matrix.scales_divide));
  for (const Bytes* bytes :
       {&matrix.codes, &matrix.scales.bytes, &matrix.zeros, &matrix.offsets.bytes})
    Add(*bytes);
  AddItems(matrix.group_of_column);
  AddItems(matrix.bias);
  AddItems(matrix.codebook);
  const Multipliers& multipliers = matrix.multipliers;
  Add(fmt::format("{} {} {}", fmt::underlying(multipliers.type), multipliers.span,
                  multipliers.addend));
  Add(multipliers.of_scales).Add(multipliers.of_offsets).AddItems(multipliers.table);
  return *this;
}

}  // namespace qlinear
