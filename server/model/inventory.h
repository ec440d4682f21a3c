#pragma once

#include <span>
#include <string>
#include <vector>

namespace qlinear {

class Checkpoint;
struct StoredLayer;

// What became of each of a checkpoint's tensors. Each name is in one list, and the lists are
// sorted.
struct Inventory {
  std::vector<std::string> served;
  std::vector<std::string> not_linear;
  std::vector<std::string> left_out;  // By a filter on the layers.
  std::vector<std::string> unknown;
  std::vector<std::string> unread_files;
};

Inventory TakeInventory(const Checkpoint& checkpoint, std::span<const StoredLayer* const> served);

}  // namespace qlinear
