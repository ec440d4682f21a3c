// The GPTQ and AWQ layouts, which auto-round writes too.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "server/checkpoint/schemes/scheme.h"

namespace qlinear {

// How the stored zero points relate to the true ones. Version 1 stores them less one, and tools
// differ in what becomes of a true zero.
enum class GptqZeros : uint8_t {
  kExact,         // Version 2.
  kFieldLessOne,  // Each field wraps around.
  kWordLessOne,   // One subtraction for the whole word: a field borrows from the next.
};

struct GptqLayout {
  int bits = 0;
  int64_t group_size = 0;
  bool symmetric = false;
  GptqZeros zeros = GptqZeros::kExact;
  int subtracted_bits = 0;  // For kWordLessOne: the width of the fields that the writer assumed.
};

using Version = std::array<int, 3>;
// Empty unless GPTQModel is among a config's `meta.quantizer`.
std::optional<Version> GptqModelVersion(const Config& quantizers);

QuantizedMatrix ReadGptq(LayerTensors& layer, const GptqLayout& layout);
QuantizedMatrix ReadAwqGemm(LayerTensors& layer, int64_t group_size);

}  // namespace qlinear
