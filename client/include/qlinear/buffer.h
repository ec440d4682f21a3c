#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

namespace qlinear {

// Bytes that last as long as any copy of this does, even beyond its client.
struct Buffer {
  std::shared_ptr<void> owner;
  std::span<uint8_t> bytes;
  bool is_shared = false;  // With a server. A client has 16 MiB of that memory for each.
};

// A response whose tensors have their data beside them, in the same order.
template <typename Response>
struct InPlace {
  Response response;
  std::vector<Buffer> data;
};

}  // namespace qlinear
