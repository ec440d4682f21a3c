// What a lane sends ahead of its kernels in one piece: the input, and lists of jobs.
#pragma once

#include <optional>
#include <span>

#include "base/arithmetic.h"
#include "kernels/cuda/runtime.h"

namespace qlinear::cuda {

// Each of its words is either written or marked as unwritten, so its kernel can start before the
// contents are known, and needs no order among the host's stores.
class Parcel {
 public:
  struct Room {
    int64_t at = 0;
    int64_t bytes = 0;
  };

  // On the current device.
  Parcel();

  // Once the last one's kernels have ended.
  void Clear(cudaStream_t stream);
  bool empty() const { return bytes_ == kHeaderBytes; }
  // Empty if there is not so much left.
  std::optional<Room> Reserve(size_t bytes);
  const uint8_t* OnDevice(Room room) const { return on_device_.get() + room.at; }
  DeliverArguments arguments() const;

  void MarkAsUnwritten();
  // Whole words. Zeros fill the rest of the room.
  void Write(Room room, std::span<const std::byte> contents);
  // After every room, and after all else that the kernels read from the host.
  void Seal() { WriteHeader(DeliverArguments::kCalledOff + 1); }
  void CallOff() { WriteHeader(DeliverArguments::kCalledOff); }
  bool was_dropped() const;

 private:
  static constexpr int64_t kLineBytes = 64;
  static constexpr int64_t kHeaderBytes = kLineBytes;
  static constexpr int64_t kCapacity = 256 * kKiB;

  void WriteHeader(uint32_t word);

  // Each has a word behind the parcel that says whether it was dropped.
  PinnedMemory on_host_;
  DeviceMemory on_device_;
  int64_t bytes_ = kHeaderBytes;
};

}  // namespace qlinear::cuda
