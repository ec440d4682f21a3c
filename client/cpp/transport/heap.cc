#include "client/cpp/transport/heap.h"

#include <algorithm>

namespace qlinear::shm {

struct Heap::Lease {
  Lease(std::shared_ptr<Heap> from, Extent taken) : heap(std::move(from)), extent(taken) {}
  Lease(const Lease&) = delete;
  ~Lease() { heap->GiveBack(extent); }

  std::shared_ptr<Heap> heap;
  Extent extent;
};

std::optional<Buffer> Heap::Take(size_t bytes, uint32_t end) {
  if (bytes == 0 || bytes > end) return std::nullopt;
  const auto size = RoundUp<uint32_t>(bytes, kAlignment);
  Lock lock(mutex_);
  const auto gap = std::ranges::find_if(free_, [&](Extent each) { return each.bytes >= size; });
  if (gap == free_.end() || gap->offset + size > end) return std::nullopt;
  const Extent taken{gap->offset, size};
  *gap = {gap->offset + size, gap->bytes - size};
  if (gap->bytes == 0) free_.erase(gap);
  lock.Release();
  return Buffer{std::make_shared<Lease>(shared_from_this(), taken), mapping_.At(taken).first(bytes),
                /*is_shared=*/true};
}

void Heap::GiveBack(Extent extent) {
  const Lock lock(mutex_);
  auto next = std::ranges::upper_bound(free_, extent.offset, {}, &Extent::offset);
  if (next != free_.end() && extent.offset + extent.bytes == next->offset) {
    extent.bytes += next->bytes;
    next = free_.erase(next);
  }
  if (next != free_.begin() && next[-1].offset + next[-1].bytes == extent.offset) {
    next[-1].bytes += extent.bytes;
  } else {
    free_.insert(next, extent);
  }
}

std::optional<Extent> Heap::Find(std::span<const uint8_t> bytes) const {
  const uintptr_t offset = reinterpret_cast<uintptr_t>(bytes.data()) -
                           reinterpret_cast<uintptr_t>(mapping_.all().data());
  if (offset >= kBytes) return std::nullopt;
  return Extent{static_cast<uint32_t>(offset), static_cast<uint32_t>(bytes.size())};
}

}  // namespace qlinear::shm
