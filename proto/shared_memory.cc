#include "proto/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/error.h"

namespace qlinear::shm {

Descriptor NewMemory() {
  Descriptor memory(memfd_create("qlinear", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory || ftruncate(memory.get(), kBytes) != 0 ||
      fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    Fail(Code::kResourceExhausted, "cannot make shared memory: {}", LastError());
  }
  return memory;
}

Mapping::Mapping(const Descriptor& memory) {
  void* start = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (start == MAP_FAILED)
    Fail(Code::kResourceExhausted, "cannot map shared memory: {}", LastError());
  start_.reset(static_cast<uint8_t*>(start));
}

std::span<uint8_t> Mapping::At(Extent extent) const {
  Require(extent.offset >= sizeof(Control) && uint64_t{extent.offset} + extent.bytes <= kBytes,
          "expected a part of the shared memory, found {} bytes at {}", extent.bytes,
          extent.offset);
  return all().subspan(extent.offset, extent.bytes);
}

void Mapping::Unmap::operator()(uint8_t* start) const { munmap(start, kBytes); }

}  // namespace qlinear::shm
