#include "kernels/cuda/gemm/choice.h"

#include <algorithm>

namespace qlinear::cuda {
namespace {

// In microseconds. The constants are fitted to 4-bit weights on Hopper.
double Estimate(const TileFormat& format, std::span<const ProductJob> jobs, GemmChoice choice,
                int multiprocessors) {
  const auto [variant, cluster] = choice;
  const int64_t blocks = cluster * CountBlocks(jobs, {kGemmPanels, variant.width / kBatchTile});
  // Large clusters do not fit into the device's uneven parts without a rest.
  const int64_t each = CeilDiv(blocks, cluster > 2 ? multiprocessors * 10 / 11 : multiprocessors);
  const int64_t waves = CeilDiv(each, variant.blocks_per_multiprocessor());
  const double tiles = format.tiles * (0.25 + 0.004 * variant.width);
  const double slices = jobs.front().slices * 0.002 * variant.width;
  const double work = (waves < each ? 0.85 : 1) * (tiles + slices) / cluster;
  return static_cast<double>(each) * work + static_cast<double>(waves) * (cluster > 1 ? 4 : 3);
}

}  // namespace

GemmChoices ListGemmChoices(std::span<const ProductJob> jobs, bool is_hopper) {
  const unsigned bundles = CountBundles(jobs.front().slices);
  const bool can_cluster =
      is_hopper && bundles > 1 && std::ranges::all_of(jobs, [&](const auto& job) {
        return CountBundles(job.slices) == bundles;
      });
  GemmChoices choices;
  for (const GemmVariant variant : kGemmVariants) {
    if (variant.for_hopper != is_hopper) continue;
    choices.push_back({variant, 1});
    if (can_cluster) choices.push_back({variant, bundles});
  }
  return choices;
}

GemmChoice ChooseGemm(const TileFormat& format, std::span<const ProductJob> jobs,
                      const Device& device) {
  return std::ranges::min(ListGemmChoices(jobs, device.is_hopper), {}, [&](GemmChoice choice) {
    return Estimate(format, jobs, choice, device.multiprocessors);
  });
}

}  // namespace qlinear::cuda
