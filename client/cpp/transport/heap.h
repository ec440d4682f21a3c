// Hands out parts of the memory that a client shares with a server.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/mutex.h"
#include "proto/shared_memory.h"
#include "qlinear/buffer.h"

namespace qlinear::shm {

// Thread-safe. Its buffers keep it alive.
class Heap : public std::enable_shared_from_this<Heap> {
 public:
  explicit Heap(const Descriptor& memory) : mapping_(memory) {}

  const Mapping& mapping() const { return mapping_; }
  // The first that is free, whose pages are the likeliest to be in a cache. It ends before `end`.
  std::optional<Buffer> Take(size_t bytes, uint32_t end);
  // Empty if they lie elsewhere.
  std::optional<Extent> Find(std::span<const uint8_t> bytes) const;

 private:
  struct Lease;

  void GiveBack(Extent extent);

  const Mapping mapping_;
  Mutex mutex_;
  // In order, and no two touch.
  std::vector<Extent> free_ ABSL_GUARDED_BY(mutex_) = {{sizeof(Control), kBytes - sizeof(Control)}};
};

}  // namespace qlinear::shm
