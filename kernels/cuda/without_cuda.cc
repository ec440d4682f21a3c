// Stands in for the CUDA back end where the build found no nvcc.
#include "base/error.h"
#include "kernels/cuda/cuda_backend.h"

namespace qlinear {

bool MachineHasGpu() { return false; }

std::unique_ptr<Backend> NewCudaBackend(int /*device_index*/) {
  Fail(Code::kFailedPrecondition, "this binary was built without CUDA");
}

}  // namespace qlinear
