#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/launcher.h"

namespace qlinear::cuda {

// Kernels read the input from pinned host memory and write the output to it, so a call is two
// launches and no copy.
class CudaLane final : public Lane {
 public:
  CudaLane(const Device& device, LaneOptions options);

  EarlyLane* early() override { return &launcher_; }
  void Run(const Steps& steps) override { launcher_.Run(steps); }
  void Dequantize(const Weights& weights, int first_row, int rows, FloatType type,
                  uint8_t* output) override;
  bool Finished() override;

  // For benchmarks.
  const Launcher& launcher() const { return launcher_; }
  cudaStream_t stream() const { return stream_.get(); }

 private:
  Device device_;
  PinnedMemory pinned_;
  DeviceMemory on_device_;
  Stream stream_;
  Launcher launcher_{device_, stream(), scratch_};
};

}  // namespace qlinear::cuda
