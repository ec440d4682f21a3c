#include "server/model/inventory.h"

#include <map>

#include "server/checkpoint/checkpoint.h"

namespace qlinear {

Inventory TakeInventory(const Checkpoint& checkpoint, std::span<const StoredLayer* const> served) {
  Inventory inventory;
  // A tensor can have several uses, as a tied head or a stack has. The first counts.
  std::map<std::string_view, std::vector<std::string>*> list_of;
  const auto add_layer = [&](const StoredLayer& layer, std::vector<std::string>& list) {
    for (const auto& [suffix, tensor] : layer.tensors.all()) list_of.emplace(tensor.name, &list);
  };
  const auto add = [&](const std::vector<Tensor>& tensors, std::vector<std::string>& list) {
    for (const Tensor& tensor : tensors) list_of.emplace(tensor.name, &list);
  };
  for (const StoredLayer* layer : served) add_layer(*layer, inventory.served);
  for (const StoredLayer& layer : checkpoint.layers()) add_layer(layer, inventory.left_out);
  add(checkpoint.contents().asides, inventory.not_linear);
  add(checkpoint.contents().not_linear, inventory.not_linear);
  add(checkpoint.contents().unknown, inventory.unknown);
  for (const auto& [name, list] : list_of) list->emplace_back(name);
  for (const auto& file : checkpoint.unread_files()) inventory.unread_files.push_back(file);
  return inventory;
}

}  // namespace qlinear
