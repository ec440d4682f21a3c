#pragma once

#include <memory>

#include "kernels/backend.h"

namespace qlinear {

// Its lanes do their work before they return, on up to `threads` threads.
std::unique_ptr<Backend> NewCpuBackend(int threads);

}  // namespace qlinear
