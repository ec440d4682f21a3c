// Turns steps into the kernels' jobs, in groups that can share a launch.
#pragma once

#include <span>
#include <variant>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/cuda_weights.h"

namespace qlinear::cuda {

struct Staging {
  std::span<StageJob> jobs;
};

struct Multiplying {
  const TileFormat* format = nullptr;
  Operand operand = Operand::kF16;
  std::span<ProductJob> jobs;
  bool is_gemm = false;
};

using Group = std::variant<Staging, Multiplying, Mixture>;

// Whether a stage's products go to the GEMM. They go together, and so share their launch.
bool SuitsGemm(std::span<const Product> products);

// Empty for a mixture.
std::span<const std::byte> BytesOfJobs(const Group& group);
size_t CountJobs(const Group& group);

// Unless null, these are read in place of the steps' own.
struct Copies {
  const uint8_t* input = nullptr;
  const uint8_t* routing = nullptr;
};

// Reused from call to call. Its groups last until the next Compile.
class Program {
 public:
  void Compile(const Steps& steps, Arena& scratch, const Copies& copies);
  std::span<const Group> groups() const { return groups_; }

  // For a guess, whose jobs only size the grids: any expert may get this many rows.
  void Widen(int rows);
  // Whether launches that were planned for this program can do the jobs of the other.
  bool Covers(const Program& other) const;

 private:
  struct Pending {
    const TileFormat* format;
    Operand operand;
    ProductJob job;
    bool is_gemm;
  };

  const StageJob& StageOnce(const CudaWeights& weights, const InputRows& input, bool for_gemm,
                            size_t first, Arena& scratch);
  void GroupPendingByFormat();

  std::vector<Group> groups_;
  std::vector<StageJob> stages_;
  std::vector<const MatrixLayout*> stage_layouts_;
  std::vector<Pending> pending_;
  std::vector<ProductJob> products_;
};

}  // namespace qlinear::cuda
