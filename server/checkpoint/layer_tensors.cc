#include "server/checkpoint/layer_tensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace qlinear {

int64_t LayerTensors::stored_bytes() const {
  int64_t bytes = 0;
  for (const auto& [suffix, tensor] : tensors_) bytes += tensor.bytes;
  return bytes;
}

const Tensor& LayerTensors::Take(std::string_view suffix) {
  const Tensor* tensor = TakeOptional(suffix);
  if (tensor == nullptr) {
    std::vector<std::string_view> present;
    for (const auto& [other, unused] : tensors_) present.push_back(other);
    Refuse("tensor {:?} is missing; the layer has {}", suffix, present);
  }
  return *tensor;
}

const Tensor* LayerTensors::TakeOptional(std::string_view suffix) {
  const auto found = tensors_.find(suffix);
  if (found == tensors_.end()) return nullptr;
  taken_.push_back(found->first);
  return &found->second;
}

void LayerTensors::ExpectAllTaken() const {
  for (const auto& [suffix, tensor] : tensors_) {
    if (std::ranges::find(taken_, suffix) == taken_.end()) {
      tensor.Refuse("it is no part of the layer's format, so the weights cannot be read exactly");
    }
  }
}

bool LayerTensors::IsDense() const {
  return Has("weight") && std::ranges::all_of(tensors_, [](const auto& entry) {
           const auto& [suffix, tensor] = entry;
           if (suffix == "weight") return tensor.float_type().has_value();
           return suffix == "bias";
         });
}

LayerTensors LayerTensors::Expert(std::string name, int64_t index, int64_t count) const {
  Tensors slices;
  for (const auto& [suffix, tensor] : tensors_) {
    const bool is_shared = tensor.shape.empty();  // One scale for all.
    if (!is_shared && tensor.shape.front() != count)
      tensor.Refuse("expected a stack of {} experts, found shape {}", count, tensor.shape);
    slices.emplace(suffix, is_shared ? tensor : tensor.Slice(index));
  }
  return {std::move(name), std::move(slices)};
}

}  // namespace qlinear
