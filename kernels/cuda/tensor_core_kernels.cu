// The variants of the GEMV and the GEMM for one element type. The build compiles this once for
// each.
#include "kernels/cuda/gemm/gemm.cuh"
#include "kernels/cuda/gemv/gemv.cuh"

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
    using Tile = PanelTile<kElement, Pair, kSpan, kRecords, Space::kGlobal>;
    using Sum = WarpSum<Tile, kVariant.shape.panels, kVariant.shape.batch_tiles>;
    return variant == kVariant ? AddressOf(TensorCoreGemv<Sum, kVariant.follows_parcel>) : nullptr;
  });
}

template <Element kElement, typename Pair, int kSpan, Records kRecords>
Kernel ForVariant(GemmVariant variant) {
  return FirstOf<kGemmVariants.size()>([&](auto index) -> Kernel {
    constexpr GemmVariant kVariant = kGemmVariants[index()];
    if constexpr (HasGemm(kElement, kSpan, kRecords)) {
      using Tile = PanelTile<kElement, Pair, kSpan, kRecords, Space::kShared>;
      using Block = GemmBlock<Tile, kVariant.width, kVariant.for_hopper>;
      if (variant == kVariant) return AddressOf(TensorCoreGemm<Block>);
    }
    return nullptr;
  });
}

template <Element kElement, typename Pair>
Kernel ForRecords(int span, Records records, auto variant) {
  constexpr int kSpans = 5;
  constexpr int kKinds = static_cast<int>(Records::kAny) + 1;
  return FirstOf<kSpans * kKinds>([&](auto index) -> Kernel {
    constexpr int kSpan = kTileColumns >> index() / kKinds;
    constexpr auto kRecords = static_cast<Records>(index() % kKinds);
    if constexpr (HasKernel(kElement, kSpan, kRecords)) {
      if (span == kSpan && records == kRecords)
        return ForVariant<kElement, Pair, kSpan, kRecords>(variant);
    }
    return nullptr;
  });
}

template <Element kElement>
Kernel ForOperand(Operand operand, int span, Records records, auto variant) {
  if constexpr (kElement != Element::kBF16) {
    if (operand == Operand::kF16) return ForRecords<kElement, half2>(span, records, variant);
  }
  if constexpr (kElement != Element::kF16) {
    if (operand != Operand::kF16) return ForRecords<kElement, nv_bfloat162>(span, records, variant);
  }
  return nullptr;
}

}  // namespace

template <Element kElement>
Kernel TensorCoreKernels<kElement>::Gemv(const TileFormat& format, Operand operand,
                                         Variant variant) {
  return ForOperand<kElement>(operand, KernelSpan(format), KernelRecords(format), variant);
}

template <Element kElement>
Kernel TensorCoreKernels<kElement>::Gemm(const TileFormat& format, Operand operand,
                                         GemmVariant variant) {
  return ForOperand<kElement>(operand, KernelSpan(format), GemmRecords(format), variant);
}

template struct TensorCoreKernels<Element::QLINEAR_ELEMENT>;

}  // namespace qlinear::cuda
