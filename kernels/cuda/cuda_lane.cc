#include "kernels/cuda/cuda_lane.h"

#include <algorithm>

namespace qlinear::cuda {
namespace {

// Calls `launch` for as many jobs at a time as a kernel takes.
template <typename Job>
void InLists(std::span<const Job> jobs, const auto& launch) {
  for (size_t first = 0; first < jobs.size(); first += kMaxJobs) {
    const std::span some = jobs.subspan(first, std::min<size_t>(kMaxJobs, jobs.size() - first));
    JobList<Job> list;
    std::ranges::copy(some, list.begin());
    launch(some, list);
  }
}

}  // namespace

CudaLane::CudaLane(const Device& device, LaneOptions options)
    : device_(device),
      pinned_(AllocatePinned(options.bytes)),
      on_device_(AllocateOnDevice(options.bytes)),
      stream_(NewStream(static_cast<int>(options.priority))) {
  shared_ = Arena({pinned_.get(), static_cast<size_t>(options.bytes)});
  scratch_ = Arena({on_device_.get(), static_cast<size_t>(options.bytes)});
}

void CudaLane::Multiply(std::span<const Product> products) {
  device_.MakeCurrent();
  stages_.clear();
  stage_layouts_.clear();
  pending_.clear();
  for (const Product& product : products) {
    const auto& weights = static_cast<const CudaWeights&>(*product.weights);
    const StageJob& stage = StageOnce(weights, product.input);
    pending_.push_back({&weights.layout().format, stage.operand,
                        weights.GemvJobFor(stage, product.output, product.activation)});
  }
  InLists<StageJob>(stages_, [&](std::span<const StageJob> some, const JobList<StageJob>& list) {
    Launch(PlanStage(some), &list, /*overlap=*/true);
  });

  // One launch for each format.
  while (!pending_.empty()) {
    const Pending first = pending_.front();
    launch_jobs_.clear();
    std::erase_if(pending_, [&](const Pending& other) {
      const bool joins = *other.format == *first.format && other.operand == first.operand;
      if (joins) launch_jobs_.push_back(other.job);
      return joins;
    });
    LaunchGemv(*first.format, first.operand, launch_jobs_, /*overlap=*/true);
  }
}

// Products that want the same rows in the same form share them.
const StageJob& CudaLane::StageOnce(const CudaWeights& weights, const InputRows& input) {
  StageJob job = weights.StageJobFor(input);
  for (size_t i = 0; i < stages_.size(); ++i) {
    const StageJob& other = stages_[i];
    if (other.input == input && other.operand == job.operand && other.columns == job.columns &&
        other.padded_columns == job.padded_columns && other.has_sums == job.has_sums &&
        stage_layouts_[i]->position_of_column == weights.layout().position_of_column) {
      return other;
    }
  }
  job.staged = scratch_.Take(job.staged_bytes());
  if (input.scales != nullptr) job.staged_scales = scratch_.Take<float>(input.count);
  stage_layouts_.push_back(&weights.layout());
  return stages_.emplace_back(job);
}

void CudaLane::LaunchGemv(const TileFormat& format, Operand operand, std::span<const GemvJob> jobs,
                          bool overlap) {
  InLists(jobs, [&](std::span<const GemvJob> some, const JobList<GemvJob>& list) {
    const GemvArguments arguments{format, TermsOf(operand), list};
    Launch(PlanGemv(format, operand, some, device_.multiprocessors), &arguments, overlap);
  });
}

void CudaLane::Mix(const Mixture& mixture) {
  device_.MakeCurrent();
  Launch(PlanMix(mixture), &mixture, /*overlap=*/true);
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
  Launch(PlanDequantize(arguments), &arguments, /*overlap=*/false);
  Check(cudaMemcpyAsync(output, gathered, bytes, cudaMemcpyDeviceToHost, stream()), "download");
}

bool CudaLane::Finished() {
  const cudaError_t state = cudaStreamQuery(stream());
  if (state == cudaErrorNotReady) return false;
  Check(state, "run a kernel");
  return true;
}

void CudaLane::Launch(const KernelPlan& plan, const void* argument, bool overlap) {
  cuda::Launch(plan.kernel, plan.shape, argument, stream(), overlap && device_.can_overlap);
}

}  // namespace qlinear::cuda
