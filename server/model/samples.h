#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace qlinear {

class Checkpoint;
struct StoredLayer;

// What is kept of each of a checkpoint's tensors, for frontends to compare with theirs.
struct SampledTensor {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  std::string file;
  int64_t offset = 0;
  int64_t bytes = 0;
  std::string sample;
  std::vector<int> layers;  // Indices into those that are served.
};

std::vector<SampledTensor> SampleTensors(const Checkpoint& checkpoint,
                                         std::span<const StoredLayer* const> served, int threads);

}  // namespace qlinear
