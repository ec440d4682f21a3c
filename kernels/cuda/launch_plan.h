// Which kernel runs a job, and on what grid: plain functions of the problem and the device.
#pragma once

#include <span>

#include "kernels/cuda/device.h"
#include "kernels/cuda/gemm/choice.h"
#include "kernels/cuda/kernels.h"
#include "kernels/cuda/runtime.h"

namespace qlinear::cuda {

// The operand type that holds both this input and these weights exactly.
Operand ChooseOperand(const TileFormat& format, FloatType input);

// Into how many slices a layer's sums are cut. It fixes the order of addition, so it must not
// depend on the batch or on what shares the launch.
unsigned ChooseSlices(const TileFormat& format, int rows, int multiprocessors);

struct KernelPlan {
  Kernel kernel = nullptr;
  LaunchShape shape;
};

KernelPlan PlanGemv(const TileFormat& format, Operand operand, std::span<const ProductJob> jobs,
                    bool follows_parcel, int multiprocessors);
KernelPlan PlanGemm(const TileFormat& format, Operand operand, std::span<const ProductJob> jobs,
                    GemmChoice choice);
KernelPlan PlanStage(std::span<const StageJob> jobs, bool are_listed);
KernelPlan PlanDeliver(const DeliverArguments& parcel);
KernelPlan PlanUpload(const UploadArguments& copy);
KernelPlan PlanDequantize(const DequantizeArguments& arguments);
KernelPlan PlanMix(const Mixture& mixture);

// Loads every kernel that this format can need onto the current device. CUDA would otherwise do so
// during the first call, and stall the others.
void LoadKernels(const TileFormat& format, const Device& device);

}  // namespace qlinear::cuda
