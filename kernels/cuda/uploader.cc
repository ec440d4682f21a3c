#include "kernels/cuda/uploader.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <utility>

namespace qlinear::cuda {
namespace {

constexpr int64_t kBufferBytes = 2 * kMiB;

}  // namespace

DeviceMemory Uploader::Upload(const TiledMatrix& matrix) {
  DeviceMemory block = AllocateOnDevice(matrix.layout.bytes);
  PinnedMemory buffer = TakeBuffer();
  const absl::Cleanup give_back = [&] {
    const Lock lock(mutex_);
    buffers_.push_back(std::move(buffer));
  };

  uint8_t* to = block.get();
  int64_t filled = 0;
  const auto flush = [&] {
    CopyToDevice(to, buffer.get(), filled);
    to += std::exchange(filled, 0);
  };
  matrix.write([&](std::span<const uint8_t> part) {
    while (!part.empty()) {
      if (filled == kBufferBytes) flush();
      const int64_t count = std::min(std::ssize(part), kBufferBytes - filled);
      std::copy_n(part.data(), count, buffer.get() + filled);
      filled += count;
      part = part.subspan(count);
    }
  });
  flush();
  return block;
}

PinnedMemory Uploader::TakeBuffer() {
  const Lock lock(mutex_);
  if (buffers_.empty()) return AllocatePinned(kBufferBytes);
  PinnedMemory buffer = std::move(buffers_.back());
  buffers_.pop_back();
  return buffer;
}

}  // namespace qlinear::cuda
