#include "kernels/cuda/program.h"

#include <absl/functional/overload.h>

#include <algorithm>

namespace qlinear::cuda {
namespace {

bool CoversGroup(const Group& planned, const Group& other) {
  const auto all_fit = [](const auto& jobs, const auto& other_jobs, const auto& fits) {
    return other_jobs.size() <= jobs.size() &&
           std::ranges::all_of(other_jobs,
                               [&](const auto& job) { return fits(job, jobs.front()); });
  };
  const absl::Overload covers{
      [&](const Staging& room, const Staging& wanted) {
        return all_fit(room.jobs, wanted.jobs, [](const StageJob& job, const StageJob& first) {
          return job.padded_columns <= first.padded_columns && job.input.count <= first.input.count;
        });
      },
      [&](const Multiplying& room, const Multiplying& wanted) {
        return *room.format == *wanted.format && room.operand == wanted.operand &&
               room.is_gemm == wanted.is_gemm &&
               all_fit(room.jobs, wanted.jobs, [](const ProductJob& job, const ProductJob& first) {
                 return job.matrix.rows <= first.matrix.rows && job.slices == first.slices &&
                        job.operand_rows <= first.operand_rows;
               });
      },
      [](const Mixture&, const Mixture&) { return true; },
      [](const auto&, const auto&) { return false; }};
  return std::visit(covers, planned, other);
}

}  // namespace

bool SuitsGemm(std::span<const Product> products) {
  // Reading so many weights again takes the GEMV what the GEMM needs to start.
  constexpr int64_t kFewWeights = 60'000'000;
  const int rows_at_once = products.size() > kMaxCarriedJobs ? kBatchTile : kMostGemvRows;
  if (std::ranges::all_of(products, [&](const Product& product) {
        return 2 * product.input.count <= rows_at_once;
      }))
    return false;

  int64_t read_once = 0;
  int64_t read_again = 0;
  int64_t spare_bytes = 0;  // The GEMM pads its rows, which is much for experts with only one.
  for (const Product& product : products) {
    const auto& weights = static_cast<const CudaWeights&>(*product.weights);
    const StageJob stage = weights.StageJobFor(product.input, /*for_gemm=*/true);
    const int64_t count = int64_t{weights.layout().rows} * stage.padded_columns;
    read_once += count;
    read_again += count * ((stage.layout().rows - 1) / rows_at_once);
    spare_bytes += product.input.count * weights.ScratchPerRow() - stage.staged_bytes();
  }
  return read_again >= std::max(kFewWeights, read_once * 3 / 4) && spare_bytes >= 0;
}

std::span<const std::byte> BytesOfJobs(const Group& group) {
  return std::visit(absl::Overload{[](const auto& some) { return std::as_bytes(some.jobs); },
                                   [](const Mixture&) { return std::span<const std::byte>(); }},
                    group);
}

size_t CountJobs(const Group& group) {
  return std::visit(absl::Overload{[](const auto& some) { return some.jobs.size(); },
                                   [](const Mixture&) { return size_t{0}; }},
                    group);
}

void Program::Compile(const Steps& steps, Arena& scratch, const Copies& copies) {
  groups_.clear();
  stages_.clear();
  stage_layouts_.clear();
  pending_.clear();
  products_.clear();
  // The groups point into these.
  stages_.reserve(steps.stages[0].size() + steps.stages[1].size());
  products_.reserve(stages_.capacity());
  const auto use_copy_of_routing = [&]<typename T>(const T*& part) {
    if (copies.routing == nullptr || part == nullptr) return;
    const auto at = reinterpret_cast<const std::byte*>(part) - steps.routing.data();
    part = reinterpret_cast<const T*>(copies.routing + at);
  };

  for (const std::vector<Product>& products : steps.stages) {
    if (products.empty()) continue;
    const size_t first = stages_.size();
    const bool for_gemm = SuitsGemm(products);
    for (const Product& product : products) {
      const auto& weights = static_cast<const CudaWeights&>(*product.weights);
      InputRows input = product.input;
      if (copies.input != nullptr && input.data == steps.input.data) input.data = copies.input;
      use_copy_of_routing(input.picks);
      const StageJob& stage = StageOnce(weights, input, for_gemm, first, scratch);
      pending_.push_back({&weights.layout().format, stage.operand,
                          weights.ProductJobFor(stage, product.output, product.activation),
                          stage.for_gemm});
    }
    groups_.emplace_back(Staging{std::span(stages_).subspan(first)});
    GroupPendingByFormat();
  }
  for (Mixture mixture : steps.mixtures) {
    use_copy_of_routing(mixture.terms);
    groups_.emplace_back(mixture);
  }
}

// Products that want the same rows in the same form share them. Those are near each other.
const StageJob& Program::StageOnce(const CudaWeights& weights, const InputRows& input,
                                   bool for_gemm, size_t first, Arena& scratch) {
  StageJob job = weights.StageJobFor(input, for_gemm);
  for (size_t i = stages_.size(); i-- > first;) {
    const StageJob& other = stages_[i];
    if (other.input == input && other.operand == job.operand && other.columns == job.columns &&
        other.padded_columns == job.padded_columns && other.has_sums == job.has_sums &&
        stage_layouts_[i]->position_of_column == weights.layout().position_of_column) {
      return other;
    }
  }
  job.staged = scratch.Take(job.staged_bytes());
  if (input.scales != nullptr) job.staged_scales = scratch.Take<float>(input.count);
  stage_layouts_.push_back(&weights.layout());
  return stages_.emplace_back(job);
}

void Program::GroupPendingByFormat() {
  while (!pending_.empty()) {
    const Pending leader = pending_.front();
    const size_t first = products_.size();
    std::erase_if(pending_, [&](const Pending& other) {
      const bool joins = *other.format == *leader.format && other.operand == leader.operand;
      if (joins) products_.push_back(other.job);
      return joins;
    });
    groups_.emplace_back(Multiplying{leader.format, leader.operand,
                                     std::span(products_).subspan(first), leader.is_gemm});
  }
}

void Program::Widen(int rows) {
  const absl::Overload widen{[&](const Staging& group) { group.jobs.front().input.count = rows; },
                             [&](const Multiplying& group) {
                               group.jobs.front().operand_rows = rows * TermsOf(group.operand);
                             },
                             [](const Mixture&) {}};
  for (const Group& group : groups_) std::visit(widen, group);
}

bool Program::Covers(const Program& other) const {
  return std::ranges::equal(groups_, other.groups_, CoversGroup);
}

}  // namespace qlinear::cuda
