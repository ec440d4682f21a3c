// What a tensor's name says of it.
#pragma once

#include <string>
#include <string_view>

#include "storage/tensor.h"

namespace qlinear {

struct TensorName {
  std::string module;
  std::string suffix;
};

// Stacks of experts spell these in several ways, which all come out as a plain layer's do.
TensorName SplitTensorName(const std::string& name);

bool IsTokenEmbedding(std::string_view module);
// Tables that are looked up, and convolution kernels, are matrices too.
bool IsTable(std::string_view module);
bool IsRouter(std::string_view module);

// It describes activations, the KV cache or routing, and leaves W and the bias alone.
bool IsAside(std::string_view suffix);
// Some scheme keeps a part of W, or the bias, under this suffix.
bool IsPartOfALayer(std::string_view suffix);
// For a tensor that belongs to no layer: it is a norm, a table, a convolution or the like.
bool IsKnownToBeNoLinearWeight(const Tensor& tensor);

}  // namespace qlinear
