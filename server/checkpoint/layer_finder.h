// Decides, from names and shapes, which of a checkpoint's tensors make up linear layers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "server/checkpoint/layer_tensors.h"
#include "server/checkpoint/orientation.h"

namespace qlinear {

struct StoredLayer {
  LayerTensors tensors;
  Orientation orientation = Orientation::kOutIn;
  bool is_from_stack = false;

  const std::string& name() const { return tensors.name(); }
};

// Each tensor is in one of these, but for an embedding that also serves as the head.
struct Contents {
  std::vector<StoredLayer> layers;
  std::vector<Tensor> asides;      // They describe activations or routing.
  std::vector<Tensor> not_linear;  // Norms, embeddings, convolutions.
  std::vector<Tensor> unknown;
};

struct Conventions {
  Config model;
  bool is_gguf = false;
  bool ties_head = true;  // Without an output head of its own, the model uses its embedding.
};

// A stack of experts becomes one layer for each, named "….experts.<e>.<projection>".
Contents FindLayers(const Tensors& tensors, const Conventions& conventions);

}  // namespace qlinear
