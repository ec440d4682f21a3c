// Which way round the weights are stored, where writers differ.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "server/checkpoint/tower.h"
#include "storage/tensor.h"

namespace qlinear {

enum class Orientation : uint8_t { kOutIn, kInOut, kUnknown };

// The tensors of each module, by suffix.
using Modules = std::map<std::string, Tensors, std::less<>>;

class Orienter {
 public:
  // Both must outlive it.
  Orienter(const Modules& modules, const Config& model);

  Orientation OfLayer(const std::string& module) const;
  Orientation OfStack(const std::string& module) const;

 private:
  Orientation OfConv1D(const std::string& module) const;
  // Of the weights' own tensor. Empty if the module is missing, or if its scheme has a layout.
  Shape PlainShape(std::string_view parent, std::string_view leaf) const;

  const Modules& modules_;
  const Config& model_;
  // What the shapes of GPT-2's layers show. A writer treats its dense and its quantized ones apart.
  std::optional<Orientation> dense_conv1d_;
  std::optional<Orientation> quantized_conv1d_;
};

}  // namespace qlinear
