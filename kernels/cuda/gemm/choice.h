#pragma once

#include <absl/container/inlined_vector.h>

#include <span>

#include "kernels/cuda/device.h"
#include "kernels/cuda/kernels.h"

namespace qlinear::cuda {

struct GemmChoice {
  GemmVariant variant;
  unsigned cluster = 1;  // Either this, or the count of every job's bundles.
};
using GemmChoices = absl::InlinedVector<GemmChoice, 2 * kGemmVariants.size()>;

// All give the same bits.
GemmChoices ListGemmChoices(std::span<const ProductJob> jobs, bool is_hopper);
// The one that should end soonest.
GemmChoice ChooseGemm(const TileFormat& format, std::span<const ProductJob> jobs,
                      const Device& device);

}  // namespace qlinear::cuda
