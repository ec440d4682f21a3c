#include "base/memory.h"

#include <sys/mman.h>

#include <memory>

#include "base/arithmetic.h"

namespace qlinear {

void AskForHugePages(void* memory, size_t bytes) {
  constexpr size_t kHugePage = 2 * kMiB;
  if (std::align(kHugePage, kHugePage, memory, bytes) != nullptr) {
    madvise(memory, bytes - bytes % kHugePage, MADV_HUGEPAGE);
  }
}

}  // namespace qlinear
