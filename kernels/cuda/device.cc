#include "kernels/cuda/device.h"

#include "base/error.h"
#include "kernels/cuda/runtime.h"

namespace qlinear::cuda {

Device Device::Describe(int index) {
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    Check(cudaDeviceGetAttribute(&value, which, index), fmt::format("open device {}", index));
    return value;
  };
  const int major = attribute(cudaDevAttrComputeCapabilityMajor);
  if (major < 8) {
    Fail(Code::kFailedPrecondition, "GPU {} has compute capability {}.{}, and 8.0 is needed", index,
         major, attribute(cudaDevAttrComputeCapabilityMinor));
  }
  Device device{index, attribute(cudaDevAttrMultiProcessorCount)};
  device.MakeCurrent();
  // A new GPU may run code that was compiled for an old one, which would not wait for its input.
  cudaFuncAttributes kernel{};
  Check(cudaFuncGetAttributes(&kernel, MixKernel()), "find kernels for this GPU");
  device.can_overlap = kernel.ptxVersion >= 90;
#ifdef QLINEAR_HAS_SM_90A
  device.is_hopper = major == 9;
#endif
  return device;
}

void Device::MakeCurrent() const { Check(cudaSetDevice(index), "select the device"); }

}  // namespace qlinear::cuda
