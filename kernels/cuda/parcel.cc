#include "kernels/cuda/parcel.h"

#include <emmintrin.h>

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
  bytes_ = kHeaderBytes;
  if (std::exchange(*WordAt(on_host_.get(), kCapacity), 0) != 0)
    Check(cudaMemsetAsync(on_device_.get() + kCapacity, 0, kWordBytes, stream), "clear a flag");
}

std::optional<Parcel::Room> Parcel::Reserve(size_t bytes) {
  const Room room{bytes_, RoundUp<int64_t>(bytes, kLineBytes)};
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
//
// The stores bypass the cache. Ordinary ones would fight the device for each line that it polls.
void Parcel::Write(Room room, std::span<const std::byte> contents) {
  auto* to = reinterpret_cast<__m128i*>(on_host_.get() + room.at);
  const auto* end = to + room.bytes / kVectorBytes;
  const auto store = [&](std::span<const std::byte> bytes) {
    __m128i words = _mm_setzero_si128();
    std::memcpy(&words, bytes.data(), bytes.size());
    const __m128i marks = _mm_cmpeq_epi32(words, _mm_set1_epi32(DeliverArguments::kUnwritten));
    _mm_stream_si128(to++, _mm_xor_si128(words, _mm_slli_epi32(marks, 31)));
  };
  for (; contents.size() >= kVectorBytes; contents = contents.subspan(kVectorBytes))
    store(contents.first<kVectorBytes>());
  if (!contents.empty()) store(contents);
  while (to != end) _mm_stream_si128(to++, _mm_setzero_si128());
}

void Parcel::WriteHeader(uint32_t word) {
  _mm_sfence();
  for (int64_t at = 0; at < kHeaderBytes; at += kWordBytes)
    std::atomic_ref(*WordAt(on_host_.get(), at)).store(word, std::memory_order_release);
}

bool Parcel::was_dropped() const { return *WordAt(on_host_.get(), kCapacity) != 0; }

}  // namespace qlinear::cuda
