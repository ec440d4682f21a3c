// Packs random layers of awkward shapes, in each format and with each mix of its options.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tests/support/checkpoint_writer.h"
#include "tests/support/random.h"
#include "tests/support/reference.h"

namespace qlinear::test {

// A checkpoint with one layer, named "layer".
struct PackedLayer {
  std::string file;    // Safetensors or GGUF.
  std::string config;  // config.json
  Values weights;      // What the two mean.

  fs::path Save(const fs::path& folder) const;
};

struct Packer {
  std::string_view name;
  PackedLayer (*pack)(Random&);
};

std::span<const Packer> Packers();

}  // namespace qlinear::test
