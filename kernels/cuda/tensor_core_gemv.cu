// The variants of the main loop for one element type. The build compiles this once for each.
#include "kernels/cuda/tensor_core_gemv.cuh"

namespace qlinear::cuda {
namespace {

template <Element kElement, typename Pair, int kSpan, size_t kIndex = 0>
Kernel ForShape(BlockShape shape) {
  if constexpr (kIndex == kBlockShapes.size()) {
    return nullptr;
  } else {
    constexpr BlockShape kShape = kBlockShapes[kIndex];
    if (shape != kShape) return ForShape<kElement, Pair, kSpan, kIndex + 1>(shape);
    return AddressOf(TensorCoreGemv<kElement, Pair, kSpan, kShape.panels, kShape.batch_tiles>);
  }
}

template <Element kElement, typename Pair, int kSpan = kTileColumns>
Kernel ForSpan(int span, BlockShape shape) {
  if constexpr ((InfoOf(kElement).tuned_spans & kSpan) != 0) {
    if (span == kSpan) return ForShape<kElement, Pair, kSpan>(shape);
  }
  if constexpr (kSpan > 16) {
    return ForSpan<kElement, Pair, kSpan / 2>(span, shape);
  } else {
    return nullptr;
  }
}

}  // namespace

template <Element kElement>
Kernel TensorCoreKernel(Operand operand, int span, BlockShape shape) {
  if constexpr (kElement != Element::kBF16) {
    if (operand == Operand::kF16) return ForSpan<kElement, half2>(span, shape);
  }
  if constexpr (kElement != Element::kF16) {
    if (operand != Operand::kF16) return ForSpan<kElement, nv_bfloat162>(span, shape);
  }
  return nullptr;
}

template Kernel TensorCoreKernel<Element::QLINEAR_ELEMENT>(Operand, int, BlockShape);

}  // namespace qlinear::cuda
