// The first touch of a page costs more than copying it does, above all in a virtual machine.
#pragma once

#include <cstddef>

namespace qlinear {

void AskForHugePages(void* memory, size_t bytes);

// For a string or vector that may be large, and that will be filled.
void Reserve(auto& items, size_t count) {
  items.reserve(count);
  AskForHugePages(items.data(), count * sizeof(items[0]));
}

template <typename Items>
Items Zeroed(size_t count) {
  Items items;
  Reserve(items, count);
  items.resize(count);
  return items;
}

}  // namespace qlinear
