#include "kernels/cuda/parcel.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

namespace qlinear::cuda {
namespace {

constexpr int64_t kWordBytes = sizeof(uint32_t);

uint32_t* WordAt(uint8_t* memory, int64_t at) { return reinterpret_cast<uint32_t*>(memory + at); }

}  // namespace

Parcel::Parcel()
    : on_host_(AllocatePinned(kCapacity + kWordBytes)),
      on_device_(AllocateOnDevice(kCapacity + kWordBytes)) {
  *WordAt(on_host_.get(), kCapacity) = 0;
  CopyToDevice(on_device_.get() + kCapacity, on_host_.get() + kCapacity, kWordBytes);
}

void Parcel::Clear(cudaStream_t stream) {
  bytes_ = kVectorBytes;
  if (std::exchange(*WordAt(on_host_.get(), kCapacity), 0) != 0)
    Check(cudaMemsetAsync(on_device_.get() + kCapacity, 0, kWordBytes, stream), "clear a flag");
}

std::optional<Parcel::Room> Parcel::Reserve(size_t bytes) {
  const Room room{bytes_, RoundUp<int64_t>(bytes, kVectorBytes)};
  if (room.bytes > kCapacity - bytes_) return std::nullopt;
  bytes_ += room.bytes;
  return room;
}

DeliverArguments Parcel::arguments() const {
  return {.from = on_host_.get(),
          .to = on_device_.get(),
          .vectors = static_cast<unsigned>(bytes_ / kVectorBytes),
          .dropped = WordAt(on_device_.get(), kCapacity),
          .dropped_on_host = WordAt(on_host_.get(), kCapacity)};
}

void Parcel::MarkAsUnwritten() {
  std::fill_n(WordAt(on_host_.get(), 0), bytes_ / kWordBytes, DeliverArguments::kUnwritten);
}

// No contents can pass for the mark. In every input type it is NaNs, and stays so without its sign.
// In a job it can only be padding or a NaN.
void Parcel::Write(Room room, std::span<const std::byte> contents) {
  uint32_t* to = WordAt(on_host_.get(), room.at);
  const int64_t words = std::ssize(contents) / kWordBytes;
  for (int64_t i = 0; i < words; ++i) {
    uint32_t word = 0;
    std::memcpy(&word, &contents[i * kWordBytes], kWordBytes);
    to[i] = word == DeliverArguments::kUnwritten ? word >> 1 : word;
  }
  std::fill(to + words, to + room.bytes / kWordBytes, 0);
}

void Parcel::WriteHeader(uint32_t word) {
  for (int64_t at = 0; at < kVectorBytes; at += kWordBytes)
    std::atomic_ref(*WordAt(on_host_.get(), at)).store(word, std::memory_order_release);
}

bool Parcel::was_dropped() const { return *WordAt(on_host_.get(), kCapacity) != 0; }

}  // namespace qlinear::cuda
