#pragma once

#include <memory>

#include "kernels/backend.h"

namespace qlinear {

// False only where there is no driver or no device. A GPU that is there but fails counts.
bool MachineHasGpu();

std::unique_ptr<Backend> NewCudaBackend(int device_index);

}  // namespace qlinear
