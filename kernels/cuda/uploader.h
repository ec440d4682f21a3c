#pragma once

#include <vector>

#include "base/mutex.h"
#include "kernels/cuda/runtime.h"
#include "kernels/format/tiling.h"

namespace qlinear::cuda {

// Sends matrices through pinned buffers. The driver would copy other memory itself, one thread at
// a time. Thread-safe.
class Uploader {
 public:
  // To the current device.
  DeviceMemory Upload(const TiledMatrix& matrix);

 private:
  PinnedMemory TakeBuffer();

  Mutex mutex_;
  std::vector<PinnedMemory> buffers_
      ABSL_GUARDED_BY(mutex_);  // Kept, because pinning memory stalls every stream.
};

}  // namespace qlinear::cuda
