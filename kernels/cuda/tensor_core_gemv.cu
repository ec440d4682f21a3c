// The variants of the main loop for one element type. The build compiles this once for each.
#include "kernels/cuda/tensor_core_gemv.cuh"

namespace qlinear::cuda {
namespace {

// The first kernel that `find` gives for a constant below kCount, or null.
template <int kCount, int kIndex = 0>
Kernel FirstOf(const auto& find) {
  if constexpr (kIndex == kCount) {
    return nullptr;
  } else {
    const Kernel kernel = find(std::integral_constant<int, kIndex>());
    return kernel != nullptr ? kernel : FirstOf<kCount, kIndex + 1>(find);
  }
}

template <Element kElement, typename Pair, int kSpan, Records kRecords>
Kernel ForVariant(Variant variant) {
  return FirstOf<kVariants.size()>([&](auto index) {
    constexpr Variant kVariant = kVariants[index()];
    constexpr BlockShape kShape = kVariant.shape;
    using Sum = WarpSum<kElement, Pair, kSpan, kRecords, kShape.panels, kShape.batch_tiles>;
    return variant == kVariant ? AddressOf(TensorCoreGemv<Sum, kVariant.follows_parcel>) : nullptr;
  });
}

template <Element kElement, typename Pair>
Kernel ForFormat(const TileFormat& format, Variant variant) {
  constexpr int kSpans = 5;
  constexpr int kKinds = static_cast<int>(Records::kAny) + 1;
  const Records records = KernelRecords(format);
  return FirstOf<kSpans * kKinds>([&](auto index) -> Kernel {
    constexpr int kSpan = kTileColumns >> index() / kKinds;
    constexpr auto kRecords = static_cast<Records>(index() % kKinds);
    if constexpr (HasKernel(kElement, kSpan, kRecords)) {
      if (KernelSpan(format) == kSpan && records == kRecords) {
        return ForVariant<kElement, Pair, kSpan, kRecords>(variant);
      }
    }
    return nullptr;
  });
}

}  // namespace

template <Element kElement>
Kernel TensorCoreKernel(const TileFormat& format, Operand operand, Variant variant) {
  if constexpr (kElement != Element::kBF16) {
    if (operand == Operand::kF16) return ForFormat<kElement, half2>(format, variant);
  }
  if constexpr (kElement != Element::kF16) {
    if (operand != Operand::kF16) return ForFormat<kElement, nv_bfloat162>(format, variant);
  }
  return nullptr;
}

template Kernel TensorCoreKernel<Element::QLINEAR_ELEMENT>(const TileFormat&, Operand, Variant);

}  // namespace qlinear::cuda
