#include "kernels/cuda/launch_plan.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "base/arithmetic.h"

namespace qlinear::cuda {
namespace {

constexpr int kRegistersPerMultiprocessor = 65536;

Kernel FindGemv(const TileFormat& format, Operand operand, Variant variant) {
  return VisitElement(format.element, [&](auto element) {
    return TensorCoreKernels<element()>::Gemv(format, operand, variant);
  });
}

Kernel FindGemm(const TileFormat& format, Operand operand, GemmVariant variant) {
  return VisitElement(format.element, [&](auto element) {
    return TensorCoreKernels<element()>::Gemm(format, operand, variant);
  });
}

// How a launch's blocks share the device.
struct Schedule {
  BlockShape shape;
  int warps = 0;      // Of each block.
  int64_t waves = 1;  // Of blocks that run at once.

  // A warp mostly waits for memory, so a tile takes it about as long in any shape.
  double duration() const { return static_cast<double>(waves) / warps; }
};

// With the most warps at which all blocks still run at once. A second wave would pay the memory's
// latency again.
Schedule ScheduleBlocks(const TileFormat& format, BlockShape shape, int64_t blocks,
                        int operand_rows, int multiprocessors) {
  const int registers =
      RegistersFor(format.element, KernelSpan(format), KernelRecords(format), shape);
  const int resident = kRegistersPerMultiprocessor / (registers * kWarpSize);
  const int64_t blocks_each = CeilDiv(blocks, multiprocessors);
  if (const int64_t warps = resident / blocks_each; warps >= 2)
    return {shape, static_cast<int>(std::bit_floor<uint64_t>(warps))};
  // Where there are several waves anyway, long rows need more warps or the last wave is ragged.
  // That does not pay where the blocks read much input for their weights.
  const int warps = format.tiles >= 64 && operand_rows <= shape.panels * kBatchTile ? 8 : 4;
  return {shape, warps, CeilDiv(blocks_each, resident / warps)};
}

// Larger blocks read the input less often, and smaller ones fill the device.
Schedule ChooseSchedule(const TileFormat& format, std::span<const ProductJob> jobs,
                        int operand_rows, bool follows_parcel, int multiprocessors) {
  const auto [small, tall, large] = kBlockShapes;
  const auto schedule = [&](BlockShape shape) {
    return ScheduleBlocks(format, shape, CountBlocks(jobs, shape), operand_rows, multiprocessors);
  };
  if (follows_parcel || operand_rows <= kBatchTile || CountBlocks(jobs, tall) <= multiprocessors)
    return schedule(small);
  return std::ranges::min({schedule(tall), schedule(large)}, {}, &Schedule::duration);
}

template <typename Job, typename Projection>
unsigned Largest(std::span<const Job> jobs, Projection projection) {
  return std::invoke(projection, *std::ranges::max_element(jobs, {}, projection));
}

}  // namespace

Operand ChooseOperand(const TileFormat& format, FloatType input) {
  if (!format.tuned) return Operand::kF32;
  if (input == FloatType::kE4M3) {
    return format.element == Element::kBF16 ? Operand::kBF16 : Operand::kF16;
  }
  if (format.element == Element::kF16) {
    return input == FloatType::kF16 ? Operand::kF16 : Operand::kF32;
  }
  if (input == FloatType::kBF16) return Operand::kBF16;
  // Two BF16 terms hold any F16 value exactly.
  const bool f16 = input == FloatType::kF16 && format.element != Element::kBF16;
  return f16 ? Operand::kF16 : Operand::kSplitBF16;
}

unsigned ChooseSlices(const TileFormat& format, int rows, int multiprocessors) {
  const int warps = ScheduleBlocks(format, kBlockShapes.front(), CeilDiv(rows, kPanelRows),
                                   /*operand_rows=*/1, multiprocessors)
                        .warps;
  // At least four, because large batches want more warps than a single row does.
  return std::bit_floor<unsigned>(std::min(std::clamp(warps, 4, kMaxSlices), format.tiles));
}

KernelPlan PlanGemv(const TileFormat& format, Operand operand, std::span<const ProductJob> jobs,
                    bool follows_parcel, int multiprocessors) {
  const unsigned operand_rows = Largest(jobs, &ProductJob::operand_rows);
  const unsigned rows = Largest(jobs, [](const ProductJob& job) { return job.matrix.rows; });
  const auto grid = [&](unsigned batch_per_block, unsigned panels) {
    return dim3(CeilDiv(operand_rows, batch_per_block), CeilDiv(rows, panels * kPanelRows),
                jobs.size());
  };
  if (operand == Operand::kF32) {
    return {GeneralKernel(format.element), {grid(kGeneralBatch, 1), {kWarpSize, kGeneralWarps}}};
  }

  const Schedule schedule =
      ChooseSchedule(format, jobs, static_cast<int>(operand_rows), follows_parcel, multiprocessors);
  const BlockShape shape = schedule.shape;
  const unsigned slices = std::ranges::min_element(jobs, {}, &ProductJob::slices)->slices;
  const unsigned warps = std::min<unsigned>(slices, schedule.warps);
  return {FindGemv(format, operand, {shape, follows_parcel}),
          {grid(shape.batch_tiles * kBatchTile, shape.panels),
           {kWarpSize, warps},
           static_cast<int>(Largest(jobs, &ProductJob::slices)) * SliceBytes(shape)}};
}

KernelPlan PlanGemm(const TileFormat& format, Operand operand, std::span<const ProductJob> jobs,
                    GemmChoice choice) {
  const auto [variant, cluster] = choice;
  const unsigned rows = Largest(jobs, [](const ProductJob& job) { return job.matrix.rows; });
  const dim3 grid(CeilDiv(Largest(jobs, &ProductJob::operand_rows), variant.width) * cluster,
                  CeilDiv(rows, kGemmRows), jobs.size());
  const int batch_tile_bytes = StagedLayout{.has_sums = NeedsSums(format)}.batch_tile_bytes();
  return {FindGemm(format, operand, variant),
          {grid, dim3(kWarpSize, kGemmWarps), GemmMemory(format, batch_tile_bytes, variant).bytes(),
           cluster}};
}

KernelPlan PlanStage(std::span<const StageJob> jobs, bool are_listed) {
  const dim3 grid(CeilDiv(Largest(jobs, &StageJob::padded_columns), kStageColumns),
                  Largest(jobs, [](const StageJob& job) { return job.input.count; }), jobs.size());
  const bool any_for_gemm = std::ranges::any_of(jobs, &StageJob::for_gemm);
  return {StageKernel(are_listed ? 1 : jobs.size(), any_for_gemm), {grid, kStageThreads}};
}

KernelPlan PlanDequantize(const DequantizeArguments& arguments) {
  const dim3 grid(CeilDiv(arguments.format.tiles, kDequantizeWarps),
                  CeilDiv(arguments.first_row % kPanelRows + arguments.rows, kPanelRows));
  return {DequantizeKernel(arguments.format.element), {grid, {kWarpSize, kDequantizeWarps}}};
}

KernelPlan PlanDeliver(const DeliverArguments& parcel) {
  return {DeliverKernel(), {CeilDiv(parcel.vectors, kDeliverThreads), kDeliverThreads}};
}

KernelPlan PlanUpload(const UploadArguments& copy) {
  return {UploadKernel(), {CeilDiv(copy.words, kDeliverThreads), kDeliverThreads}};
}

KernelPlan PlanMix(const Mixture& mixture) {
  return {MixKernel(), {dim3(CeilDiv(mixture.columns, kMixThreads), mixture.rows), kMixThreads}};
}

void LoadKernels(const TileFormat& format, const Device& device) {
  for (const Kernel kernel : {StageKernel(1, false), StageKernel(kMaxCarriedJobs, false),
                              StageKernel(1, true), DeliverKernel(), UploadKernel(), MixKernel(),
                              GeneralKernel(format.element), DequantizeKernel(format.element)})
    LoadKernel(kernel);
  if (!format.tuned) return;
  for (const Operand operand : {Operand::kF16, Operand::kBF16}) {
    for (const Variant variant : kVariants)
      LoadKernel(FindGemv(format, operand, variant), kMaxSlices * SliceBytes(variant.shape));
    for (const GemmVariant variant : kGemmVariants) {
      if (variant.for_hopper == device.is_hopper)
        LoadKernel(FindGemm(format, operand, variant), variant.most_shared_bytes());
    }
  }
}

}  // namespace qlinear::cuda
