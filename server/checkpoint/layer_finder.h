// Decides, from names and shapes, which of a checkpoint's tensors make up linear layers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/checkpoint/layer_tensors.h"

namespace qlinear {

// How a dense weight is stored.
enum class Orientation : uint8_t { kOutIn, kInOut, kUnknown };

struct StoredLayer {
  LayerTensors tensors;
  Orientation orientation = Orientation::kOutIn;

  const std::string& name() const { return tensors.name(); }
};

struct Contents {
  std::vector<StoredLayer> layers;
  std::vector<std::string> other_tensors;
};

struct Conventions {
  bool is_gguf = false;
  std::string model_type;
  bool ties_head = true;  // Without an output head of its own, the model uses its embedding.
};

// A stack of experts becomes one layer for each, named "….experts.<e>.<projection>".
Contents FindLayers(Tensors tensors, const Conventions& conventions);

}  // namespace qlinear
