#include "kernels/cuda/cuda_backend.h"

#include <cstdlib>
#include <string>
#include <utility>

#include "kernels/cuda/cuda_lane.h"
#include "kernels/cuda/cuda_weights.h"
#include "kernels/cuda/registration.h"
#include "kernels/cuda/uploader.h"

namespace qlinear {
namespace cuda {
namespace {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int index) : device_(Device::Describe(index)) {
    cudaDeviceProp properties{};
    Check(cudaGetDeviceProperties(&properties, index), "describe the device");
    hardware_ = properties.name;
  }

  std::string device() const override { return fmt::format("cuda:{}", device_.index); }
  std::string hardware() const override { return hardware_; }
  TileOrder tile_order() const override { return TileOrder::kTensorCore; }
  bool ReturnsQuickly(int64_t /*multiply_adds*/) const override { return true; }
  int rows_per_pass() const override { return 64; }

  MemoryUse memory() const override {
    device_.MakeCurrent();
    size_t free = 0;
    size_t total = 0;
    Check(cudaMemGetInfo(&free, &total), "measure memory");
    return {static_cast<int64_t>(total - free), static_cast<int64_t>(total)};
  }

  std::unique_ptr<Weights> Upload(const TiledMatrix& matrix) override {
    device_.MakeCurrent();
    return std::make_unique<CudaWeights>(matrix.layout, uploader_.Upload(matrix), device_);
  }

  std::unique_ptr<Lane> NewLane(LaneOptions options) override {
    device_.MakeCurrent();
    return std::make_unique<CudaLane>(device_, options);
  }

  std::shared_ptr<void> Pin(std::span<uint8_t> memory) override {
    return Registration::Attempt(device_, memory);
  }

 private:
  Device device_;
  std::string hardware_;
  Uploader uploader_;
};

}  // namespace
}  // namespace cuda

bool MachineHasGpu() {
  // By default, streams share eight hardware queues, and one lane could wait behind another. CUDA
  // reads this at its first call.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);
  int driver_version = 0;  // Stays 0 where no driver is installed.
  cudaDriverGetVersion(&driver_version);
  int count = 0;
  return driver_version != 0 && cudaGetDeviceCount(&count) != cudaErrorNoDevice;
}

std::unique_ptr<Backend> NewCudaBackend(int device_index) {
  if (!MachineHasGpu()) Fail(Code::kFailedPrecondition, "this machine has no NVIDIA GPU or driver");
  return std::make_unique<cuda::CudaBackend>(device_index);
}

}  // namespace qlinear
