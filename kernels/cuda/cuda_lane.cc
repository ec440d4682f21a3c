#include "kernels/cuda/cuda_lane.h"

namespace qlinear::cuda {

CudaLane::CudaLane(const Device& device, LaneOptions options)
    : device_(device),
      pinned_(AllocatePinned(options.bytes)),
      on_device_(AllocateOnDevice(options.scratch_bytes())),
      stream_(NewStream(static_cast<int>(options.priority))) {
  shared_ = Arena({pinned_.get(), static_cast<size_t>(options.bytes)});
  scratch_ = Arena({on_device_.get(), static_cast<size_t>(options.scratch_bytes())});
}

void CudaLane::Dequantize(const Weights& weights, int first_row, int rows, FloatType type,
                          uint8_t* output) {
  device_.MakeCurrent();
  // The kernel's writes are too scattered to cross PCIe one by one.
  const int64_t bytes = int64_t{rows} * weights.layout().columns * SizeOf(type);
  uint8_t* gathered = scratch_.Take(bytes);
  const DequantizeArguments arguments =
      static_cast<const CudaWeights&>(weights).DequantizeArgumentsFor(first_row, rows, type,
                                                                      gathered);
  launcher_.Launch(PlanDequantize(arguments), &arguments, /*overlap=*/false);
  Check(cudaMemcpyAsync(output, gathered, bytes, cudaMemcpyDeviceToHost, stream()), "download");
}

bool CudaLane::Finished() {
  const cudaError_t state = cudaStreamQuery(stream());
  if (state == cudaErrorNotReady) return false;
  Check(state, "run a kernel");
  return true;
}

}  // namespace qlinear::cuda
