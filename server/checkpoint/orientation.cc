#include "server/checkpoint/orientation.h"

#include <algorithm>
#include <utility>

#include "base/names.h"
#include "server/checkpoint/tensor_names.h"

namespace qlinear {
namespace {

using enum Orientation;

// The tensor that has the weights as the model had them, unless the scheme's own layout says more.
const Tensor* PlainWeights(const Tensors& module) {
  for (const char* sign : {"weight.absmax", "SCB", "biases", "weight_scales"}) {
    if (module.contains(sign)) return nullptr;
  }
  const auto found = module.find(module.contains("weight") ? "weight" : "weight_packed");
  return found == module.end() || found->second.shape.size() < 2 ? nullptr : &found->second;
}

// Other families use the same names for ordinary layers.
bool MayBeConv1D(std::string_view module) {
  return IsOneOf(SplitLast(module).second, {"c_attn", "q_attn", "c_proj", "c_fc"});
}

// Only one way makes a fused gate and up projection fit the down projection.
std::optional<Orientation> FitFused(const Shape& up, const Shape& down) {
  if (up.size() != 3 || down.size() != 3) return std::nullopt;
  if (up[2] == down[1] && up[1] - down[2] == down[2]) return kOutIn;
  if (up[1] == down[2] && up[2] - down[1] == down[1]) return kInOut;
  return std::nullopt;
}

}  // namespace

// A Conv1D always has a bias, which is as long as its output.
Orienter::Orienter(const Modules& modules, const Config& model) : modules_(modules), model_(model) {
  for (const auto& [name, tensors] : modules) {
    const Tensor* weights = MayBeConv1D(name) ? PlainWeights(tensors) : nullptr;
    const auto bias = tensors.find("bias");
    if (weights == nullptr || bias == tensors.end()) continue;
    auto& seen = weights->float_type() ? dense_conv1d_ : quantized_conv1d_;
    const bool is_packed = !weights->float_type() && !IsOneOf(weights->dtype, {"I8", "F8_E4M3"});
    if (bias->second.shape != Shape{weights->shape[0]}) {
      seen = kInOut;
    } else if (!seen && (is_packed ? !name.ends_with("c_proj") && !name.ends_with("q_attn")
                                   : weights->shape[0] != weights->shape[1])) {
      seen = kOutIn;
    }
  }
}

Orientation Orienter::OfLayer(const std::string& module) const {
  if (PlainWeights(modules_.at(module)) == nullptr) return kOutIn;
  if (MayBeConv1D(module)) return OfConv1D(module);
  const Family* family = IsRouter(module) ? TowerOf(model_, module).family : nullptr;
  return family != nullptr && family->routers_are_in_out ? kInOut : kOutIn;
}

Orientation Orienter::OfConv1D(const std::string& module) const {
  const Tensors& tensors = modules_.at(module);
  const Tower tower = TowerOf(model_, module);
  if (tower.family != nullptr && !tower.family->has_conv1d) return kOutIn;
  const bool is_dense = PlainWeights(tensors)->float_type().has_value();
  if (const auto seen = is_dense ? dense_conv1d_ : quantized_conv1d_) return *seen;
  if (tower.family != nullptr) return is_dense ? kInOut : kUnknown;
  return tower.type.empty() || tensors.contains("bias") ? kUnknown : kOutIn;
}

Orientation Orienter::OfStack(const std::string& module) const {
  const auto [parent, leaf] = SplitLast(module);
  const Tensor* weights = PlainWeights(modules_.at(module));
  if (weights == nullptr || IsOneOf(leaf, {"input_linear", "output_linear"}) ||
      (!weights->float_type() && !IsOneOf(weights->dtype, {"I8", "F8_E4M3"}))) {
    return kOutIn;
  }
  for (const auto& [up, down] : {std::pair("gate_up_proj", "down_proj"),
                                 {"fc1", "fc2"},
                                 {"w13", "w2"},
                                 {"shared_w13", "shared_w2"}}) {
    if (const auto fit = FitFused(PlainShape(parent, up), PlainShape(parent, down))) return *fit;
  }
  if (!PlainShape(parent, "v1").empty()) return leaf == "w2" ? kInOut : kOutIn;  // DBRX

  // The families that have been seen turn only fused stacks round, and pack none that they turn.
  const Tower tower = TowerOf(model_, module);
  const bool is_fused = PlainShape(parent, "up_proj").empty();
  if (tower.family != nullptr && (!is_fused || weights->dtype == "I8")) return kOutIn;

  const Shape router =
      PlainShape(parent.ends_with("experts") ? SplitLast(parent).first : parent, "gate");
  const int64_t hidden = tower.config["hidden_size"].ValueOr(router.empty() ? 0 : router.back());
  const bool is_first = weights->shape[1] == hidden;
  if (is_first == (weights->shape[2] == hidden)) return kUnknown;
  return is_first == IsOneOf(leaf, {"down_proj", "w2", "fc2"}) ? kOutIn : kInOut;
}

Shape Orienter::PlainShape(std::string_view parent, std::string_view leaf) const {
  const auto module = modules_.find(fmt::format("{}.{}", parent, leaf));
  const Tensor* weights = module == modules_.end() ? nullptr : PlainWeights(module->second);
  return weights == nullptr ? Shape() : weights->shape;
}

}  // namespace qlinear
