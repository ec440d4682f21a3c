// The memory in which a client on the server's machine makes its calls.
//
//   | Control | ... header | input | outputs, result ... |
//
// The client lays each call out where it likes, and announces it in one ring. The server writes the
// outputs and then the result into the room that came with the call, and says so in the other ring.
// A header is a v1::Call and a result a v1::Result, both without their tensors' data.
//
// The server trusts none of it: any byte may have any value, and may change at any time.
#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <memory>
#include <span>

#include "base/arithmetic.h"
#include "base/descriptor.h"

namespace qlinear::shm {

inline constexpr uint32_t kLayout = 1;
inline constexpr uint32_t kBytes = 16 * kMiB;
// Of the room, and of each output in it.
inline constexpr int64_t kAlignment = 128;
inline constexpr uint32_t kMaxHeaderBytes = 64 * kKiB;
// One for each open call.
inline constexpr uint32_t kSlots = 256;

struct Extent {
  uint32_t offset = 0;
  uint32_t bytes = 0;
};

struct Request {
  uint32_t slot = 0;
  Extent header;
  Extent input;
  Extent room;
};

struct Reply {
  uint32_t slot = 0;
  Extent result;
  uint32_t room_needed =
      0;  // Unless this is 0, there is no result, because the room was too small.
};

// One side writes entries in order, and the other reads them. Each keeps its own position. There is
// at most one entry for each slot, so an honest writer never overtakes the reader.
template <typename Entry>
class Ring {
 public:
  // True if the reader is asleep, and the writer has to wake it.
  bool Write(uint32_t position, const Entry& entry) {
    Cell& cell = cells_[position % kSlots];
    const auto words = std::bit_cast<Words>(entry);
    for (size_t i = 0; i < words.size(); ++i)
      cell.words[i].store(words[i], std::memory_order_relaxed);
    cell.end = position + 1;
    return reader_asleep_ != 0 && reader_asleep_.exchange(0) != 0;
  }

  bool Has(uint32_t position) const { return cells_[position % kSlots].end == position + 1; }

  // A copy, which the writer can no longer change.
  Entry Read(uint32_t position) const {
    Words words;
    for (size_t i = 0; i < words.size(); ++i) words[i] = cells_[position % kSlots].words[i];
    return std::bit_cast<Entry>(words);
  }

  // Asks to be woken by the next entry. False if that has come already.
  bool MaySleep(uint32_t position) {
    reader_asleep_ = 1;
    return !Has(position);
  }

 private:
  using Words = std::array<uint32_t, sizeof(Entry) / sizeof(uint32_t)>;

  // One cache line brings both the news and the entry.
  struct alignas(64) Cell {
    std::atomic<uint32_t> end;
    std::array<std::atomic<uint32_t>, std::tuple_size_v<Words>> words;
  };

  std::array<Cell, kSlots> cells_;
  std::atomic<uint32_t> reader_asleep_;
};

// It starts as zeros.
struct alignas(kAlignment) Control {
  Ring<Request> requests;
  Ring<Reply> replies;
  std::array<std::atomic<uint8_t>, kSlots> cancelled;
};

// Its size is sealed: touching a page that the other side had cut off would kill the process.
Descriptor NewMemory();

class Mapping {
 public:
  explicit Mapping(const Descriptor& memory);

  Control& control() const { return *reinterpret_cast<Control*>(start_.get()); }
  std::span<uint8_t> all() const { return {start_.get(), kBytes}; }
  // Throws unless it lies behind the Control.
  std::span<uint8_t> At(Extent extent) const;

 private:
  struct Unmap {
    void operator()(uint8_t* start) const;
  };

  std::unique_ptr<uint8_t, Unmap> start_;
};

}  // namespace qlinear::shm
