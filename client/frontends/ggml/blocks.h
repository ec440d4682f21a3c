// Recognises, in ggml's graphs, the nodes that make up one of the server's blocks.
#pragma once

#include <ggml.h>

#include <optional>

#include "client/frontends/gguf_catalog.h"

namespace qlinear::ggml {

struct BlockCall {
  const v1::BlockInfo* block = nullptr;
  v1::Activation activation = v1::ACTIVATION_UNSPECIFIED;
  v1::Clamp clamp;
  const ggml_tensor* input = nullptr;
  // For experts. llama.cpp's warm-up names all of them, but adds only the first `top_k`.
  const ggml_tensor* ids = nullptr;
  const ggml_tensor* weights = nullptr;
  int top_k = 0;
  int first_node = 0;
};

// The weight of a product that is remote, or null.
const ServedWeight* WeightOfProduct(const ggml_tensor* node);

// Whether it continues what may turn out to be a block. Claiming it keeps that block in one split.
bool ContinuesBlock(const ggml_tensor* node);

// The block whose result is node `last`, if one call can stand for all nodes from its first to
// that.
std::optional<BlockCall> BlockEndingAt(const ggml_cgraph& graph, int last);

bool IsView(const ggml_tensor* node);

}  // namespace qlinear::ggml
