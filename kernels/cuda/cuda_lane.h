#pragma once

#include <span>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/cuda_weights.h"
#include "kernels/cuda/launch_plan.h"

namespace qlinear::cuda {

// Kernels read the input from pinned host memory and write the output to it, so a call is two
// launches and no copy.
class CudaLane final : public Lane {
 public:
  CudaLane(const Device& device, LaneOptions options);

  void Multiply(std::span<const Product> products) override;
  void Mix(const Mixture& mixture) override;
  void Dequantize(const Weights& weights, int first_row, int rows, FloatType type,
                  uint8_t* output) override;
  bool Finished() override;

  // The launch behind every product, once its input is staged. Benchmarks time this.
  void LaunchGemv(const TileFormat& format, Operand operand, std::span<const GemvJob> jobs,
                  bool overlap);
  cudaStream_t stream() const { return stream_.get(); }

 private:
  struct Pending {
    const TileFormat* format;
    Operand operand;
    GemvJob job;
  };

  const StageJob& StageOnce(const CudaWeights& weights, const InputRows& input);
  void Launch(const KernelPlan& plan, const void* argument, bool overlap);

  Device device_;
  PinnedMemory pinned_;
  DeviceMemory on_device_;
  Stream stream_;

  // Kept between calls for their capacity.
  std::vector<StageJob> stages_;
  std::vector<const MatrixLayout*> stage_layouts_;
  std::vector<Pending> pending_;
  std::vector<GemvJob> launch_jobs_;
};

}  // namespace qlinear::cuda
