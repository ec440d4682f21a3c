// The server allocates with jemalloc. One thread frees what another took, and loads reuse very
// large buffers; glibc's allocator is slow at both.
#include <jemalloc/jemalloc.h>
#include <malloc.h>

#include <cstdlib>

// Freed memory of any size is kept for two seconds, and then handed back, also by an idle server.
// Each arena keeps its own, so with one for each thread a load would hold gigabytes.
const char* malloc_conf =
    "oversize_threshold:0,dirty_decay_ms:2000,background_thread:true,narenas:3";

// conda-forge's jemalloc lacks this one. Its `free` would be given glibc's memory, and crash.
void* aligned_alloc(size_t alignment, size_t size) noexcept { return memalign(alignment, size); }
