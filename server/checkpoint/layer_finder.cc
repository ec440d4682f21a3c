#include "server/checkpoint/layer_finder.h"

#include <absl/strings/strip.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "base/names.h"
#include "server/checkpoint/tensor_names.h"

namespace qlinear {
namespace {

constexpr int64_t kMaxExperts = 16384;

// The tensor that holds a module's codes or weights, or that shows it to be quantized in a way that
// has to be refused. Null for norms, masks and the like.
const Tensor* FindCodes(const Tensors& module) {
  for (const char* suffix : {"qweight", "weight_packed", "quant_weight", "blocks", "weight"}) {
    const auto found = module.find(suffix);
    if (found != module.end() && found->second.shape.size() >= 2) return &found->second;
  }
  for (const auto& [suffix, tensor] : module) {
    const bool is_packed =
        tensor.shape.size() == 2 && IsOneOf(tensor.dtype, {"I32", "I16", "I8", "U8"});
    if (is_packed || IsOneOf(suffix, {"g_idx", "weight_scale", "weight_scale_inv"})) return &tensor;
  }
  return nullptr;
}

// The names of a stack's layers, before and after the expert's number.
struct StackName {
  std::string experts;
  std::string_view projection;
};

std::optional<StackName> NameOfStack(std::string_view module, bool is_gguf) {
  auto [parent, leaf] = SplitLast(module);
  if (is_gguf) {
    if (absl::ConsumeSuffix(&leaf, "_exps"))
      return StackName{fmt::format("{}.experts", parent), leaf};
    if (!absl::ConsumeSuffix(&leaf, "_chexps")) return std::nullopt;
    return StackName{fmt::format("{}.chunk_experts", parent), leaf};
  }
  if (parent.ends_with("experts")) return StackName{std::string(parent), leaf};
  if (absl::ConsumeSuffix(&parent, "switch_mlp"))
    return StackName{fmt::format("{}experts", parent), leaf};
  if (!parent.ends_with("moe") && !IsOneOf(leaf, {"input_linear", "output_linear"}))
    return std::nullopt;
  return StackName{fmt::format("{}.experts", parent), leaf};
}

class Finder {
 public:
  Finder(const Tensors& tensors, const Conventions& conventions) : conventions_(conventions) {
    for (const auto& [name, tensor] : tensors) {
      const auto [module, suffix] = SplitTensorName(name);
      if (IsAside(suffix) && IsSmall(tensor)) {
        contents_.asides.push_back(tensor);
      } else if (!modules_[module].try_emplace(suffix, Unfolded(tensor)).second) {
        tensor.Refuse("another tensor is the {:?} of the same layer", suffix);
      }
    }
    for (auto& [name, module] : modules_) {
      if (IsRouter(name) && FindCodes(module) != nullptr) SetRoutingAside(name, module);
    }
    if (conventions.ties_head) TieHead();
  }

  Contents Find() && {
    const Orienter orienter(modules_, conventions_.model);
    for (const auto& [name, tensors] : modules_) {
      if (AddLayers(name, tensors, orienter)) continue;
      // Whatever lies within a layer may have changed it.
      const auto holder = modules_.find(SplitLast(name).first);
      const bool is_in_layer = holder != modules_.end() && FindCodes(holder->second) != nullptr;
      for (const auto& [suffix, tensor] : tensors) {
        const bool is_known = !is_in_layer && IsKnownToBeNoLinearWeight(tensor);
        (is_known ? contents_.not_linear : contents_.unknown).push_back(tensor);
      }
    }
    std::ranges::sort(contents_.layers, InNaturalOrder, &StoredLayer::name);
    const auto twin = std::ranges::adjacent_find(contents_.layers, {}, &StoredLayer::name);
    if (twin != contents_.layers.end()) twin->tensors.Refuse("it is stored twice");
    return std::move(contents_);
  }

 private:
  // A matrix named "output_weight" is no activation's scale.
  static bool IsSmall(const Tensor& tensor) {
    return tensor.shape.size() < 2 || tensor.shape.back() == 1 ||
           ContainsAny(tensor.name, {"scale", "zero_point", "bias", "tid2eid"});
  }

  // DBRX stores a stack of experts as one tall matrix.
  Tensor Unfolded(Tensor tensor) const {
    if (tensor.shape.size() != 2 || !SplitLast(tensor.name).first.ends_with("experts.mlp"))
      return tensor;
    const auto count = conventions_.model["ffn_config"]["moe_num_experts"].As<int64_t>();
    if (count < 1 || tensor.shape[0] % count != 0)
      tensor.Refuse("its {} rows are not those of {} experts", tensor.shape[0], count);
    tensor.shape = {count, tensor.shape[0] / count, tensor.shape[1]};
    return tensor;
  }

  // Families keep all sorts of things in their routers, for use after the product.
  void SetRoutingAside(const std::string& name, Tensors& module) {
    const Family* family = TowerOf(conventions_.model, name).family;
    const bool steers = family != nullptr && family->router_bias_only_steers;
    const Tensor* codes = FindCodes(module);
    const bool is_dense = codes->float_type().has_value();
    std::erase_if(module, [&](const auto& entry) {
      const auto& [suffix, tensor] = entry;
      const bool is_aside = (suffix == "bias" && steers) || (suffix == "scale" && is_dense);
      if (!is_aside && (IsPartOfALayer(suffix) || suffix == "scale" || &tensor == codes))
        return false;
      (is_aside ? contents_.asides : contents_.unknown).push_back(tensor);
      return true;
    });
  }

  void TieHead() {
    std::vector<const Tensors*> embeddings;
    for (const auto& [name, tensors] : modules_) {
      if (FindCodes(tensors) == nullptr) continue;
      if (IsOneOf(SplitLast(name).second, {"lm_head", "embed_out"}) || name == "output") return;
      // MLX quantizes it as it does a layer.
      if (IsTokenEmbedding(name) && (tensors.size() == 1 || tensors.contains("biases")))
        embeddings.push_back(&tensors);
    }
    if (embeddings.size() != 1) return;
    modules_[conventions_.is_gguf ? "output" : "lm_head"].merge(Tensors(*embeddings.front()));
  }

  // False if the module is no linear layer.
  bool AddLayers(const std::string& name, const Tensors& tensors, const Orienter& orienter) {
    const Tensor* codes = FindCodes(tensors);
    if (codes == nullptr || IsTable(name)) return false;
    const bool is_gguf = conventions_.is_gguf;
    LayerTensors layer(name, tensors);
    const size_t matrix_rank = tensors.contains("blocks") ? 3 : 2;
    if (codes->shape.size() <= matrix_rank) {
      contents_.layers.push_back(
          {std::move(layer), is_gguf ? Orientation::kOutIn : orienter.OfLayer(name)});
      return true;
    }

    const std::optional<StackName> stack = NameOfStack(name, is_gguf);
    if (!stack || codes->shape.size() != matrix_rank + 1) return false;
    const int64_t count = codes->shape.front();
    if (count < 1 || count > kMaxExperts)
      codes->Refuse("expected 1 to {} experts, found {}", kMaxExperts, count);
    const Orientation orientation = is_gguf ? Orientation::kOutIn : orienter.OfStack(name);
    for (int64_t e = 0; e < count; ++e) {
      std::string expert = fmt::format("{}.{}.{}", stack->experts, e, stack->projection);
      contents_.layers.push_back({layer.Expert(std::move(expert), e, count), orientation, true});
    }
    return true;
  }

  const Conventions& conventions_;
  Modules modules_;
  Contents contents_;
};

}  // namespace

Contents FindLayers(const Tensors& tensors, const Conventions& conventions) {
  return Finder(tensors, conventions).Find();
}

}  // namespace qlinear
