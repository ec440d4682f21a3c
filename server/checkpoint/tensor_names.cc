#include "server/checkpoint/tensor_names.h"

#include <absl/strings/strip.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/names.h"

namespace qlinear {
namespace {

// OpenAI's own gpt-oss files: mlp1_weight.blocks, mlp1_weight.scales and mlp1_bias.
std::optional<TensorName> SplitOpenAiName(std::string_view parent, std::string_view leaf) {
  for (const auto& [stack, projection] :
       {std::pair("mlp1", "gate_up_proj"), {"mlp2", "down_proj"}}) {
    const auto [grandparent, holder] = SplitLast(parent);
    if (holder == fmt::format("{}_weight", stack))
      return TensorName{fmt::format("{}.experts.{}", grandparent, projection), std::string(leaf)};
    if (leaf == fmt::format("{}_bias", stack))
      return TensorName{fmt::format("{}.experts.{}", parent, projection), "bias"};
  }
  return std::nullopt;
}

// Parameters of a module of experts: down_proj, down_proj_bias, down_proj_scale_inv, w2_weight.
std::optional<TensorName> SplitStackName(std::string_view parent, std::string_view leaf) {
  // DBRX has one more module in between.
  if (parent.ends_with("experts.mlp") && IsOneOf(leaf, {"w1", "v1", "w2"}))
    return TensorName{fmt::format("{}.{}", SplitLast(parent).first, leaf), "weight"};
  if (!parent.ends_with("experts")) return std::nullopt;
  for (const std::string_view ending : {"_proj", "w13", "w2"}) {
    if (!Contains(leaf, ending)) continue;
    const size_t end = leaf.find(ending) + ending.size();
    std::string suffix(absl::StripPrefix(leaf.substr(end), "_"));
    if (suffix.empty()) suffix = "weight";
    if (IsOneOf(suffix, {"scale", "scale_inv"})) suffix.insert(0, "weight_");
    return TensorName{fmt::format("{}.{}", parent, leaf.substr(0, end)), suffix};
  }
  return std::nullopt;
}

}  // namespace

TensorName SplitTensorName(const std::string& name) {
  // bitsandbytes goes on: weight.absmax.
  if (const size_t at = name.rfind(".weight."); at != std::string::npos)
    return {name.substr(0, at), name.substr(at + 1)};
  const auto [parent, leaf] = SplitLast(name);
  if (std::optional<TensorName> split = SplitOpenAiName(parent, leaf)) return *std::move(split);
  return SplitStackName(parent, leaf).value_or(TensorName{std::string(parent), std::string(leaf)});
}

bool IsTokenEmbedding(std::string_view module) {
  // BERT's sits under "embeddings", and has no head of this kind.
  const auto [parent, leaf] = SplitLast(module);
  return IsOneOf(leaf, {"embed_tokens", "wte", "embed_in", "word_embeddings", "token_embd"}) &&
         !parent.ends_with("embeddings");
}

bool IsTable(std::string_view module) {
  const std::string_view leaf = SplitLast(module).second;
  const bool embeds = ContainsAny(leaf, {"embed", "embd"}) || leaf.ends_with("_emb");
  const bool projects = ContainsAny(leaf, {"proj", "unembed"}) || leaf == "embed_out";
  return (embeds && !projects) ||
         IsOneOf(leaf, {"wte", "wpe", "shared", "token_types", "relative_attention_bias",
                        "attn_rel_b", "ssm_conv1d"});
}

bool IsRouter(std::string_view module) {
  const auto [parent, leaf] = SplitLast(module);
  const auto routes = [](std::string_view part) {
    return IsOneOf(part, {"gate", "ffn_gate_inp"}) || Contains(part, "router");
  };
  return routes(leaf) || routes(SplitLast(parent).second);
}

bool IsAside(std::string_view suffix) {
  return suffix.starts_with("input_") || suffix.starts_with("output_") ||
         IsOneOf(suffix, {"activation_scale", "k_scale", "v_scale", "kv_scale",
                          "e_score_correction_bias", "expert_bias", "tid2eid"});
}

bool IsPartOfALayer(std::string_view suffix) {
  return (suffix.starts_with("weight") && !IsNumber(absl::StripPrefix(suffix, "weight_"))) ||
         Contains(suffix, "quant") ||
         IsOneOf(suffix,
                 {"bias", "biases", "blocks", "g_idx", "qweight", "qzeros", "scales", "SCB"});
}

bool IsKnownToBeNoLinearWeight(const Tensor& tensor) {
  // Longer than any model is wide, and packed weights would be shorter still.
  const int64_t longest_vector = tensor.float_type() ? 32768 : 1024;
  const auto [module, leaf] = SplitLast(tensor.name);
  const auto sides = std::ranges::count_if(tensor.shape, [](int64_t side) { return side > 1; });
  if (sides <= 1 && CheckedProduct(tensor.shape, 1) <= longest_vector) return true;
  const bool is_convolution =
      tensor.float_type() && leaf == "weight" && ContainsAny(module, {"conv", "patch", "sampl"});
  return is_convolution || IsTable(module) || IsTable(tensor.name) || leaf.ends_with("bias") ||
         IsOneOf(leaf,
                 {"A_log", "ssm_a", "position_ids", "d2t", "t2d", "time_first", "time_decay"});
}

}  // namespace qlinear
