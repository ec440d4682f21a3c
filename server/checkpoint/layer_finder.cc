#include "server/checkpoint/layer_finder.h"

#include <algorithm>
#include <initializer_list>
#include <map>
#include <string_view>
#include <utility>

#include "base/names.h"

namespace qlinear {
namespace {

constexpr int64_t kMaxExperts = 16384;

// The tensors of each module, by suffix.
using Modules = std::map<std::string, Tensors>;

// Splits a tensor's name into its module and suffix. Stacks of experts spell these in several ways.
std::pair<std::string, std::string> ModuleAndSuffix(const std::string& name) {
  const auto [parent, leaf] = SplitLast(name);
  for (const auto& [stack, projection] :
       {std::pair("mlp1", "gate_up_proj"), {"mlp2", "down_proj"}}) {
    // OpenAI's own gpt-oss files: mlp1_weight.blocks, mlp1_weight.scales and mlp1_bias.
    const auto [grandparent, holder] = SplitLast(parent);
    if (holder == fmt::format("{}_weight", stack)) {
      return {fmt::format("{}.experts.{}", grandparent, projection), std::string(leaf)};
    }
    if (leaf == fmt::format("{}_bias", stack)) {
      return {fmt::format("{}.experts.{}", parent, projection), "bias"};
    }
  }
  // Transformers: experts.down_proj, experts.down_proj_bias, experts.down_proj_blocks.
  if (const size_t at = leaf.find("_proj");
      parent.ends_with("experts") && at != std::string::npos) {
    const size_t end = name.size() - leaf.size() + at + std::string_view("_proj").size();
    return {name.substr(0, end), end == name.size() ? "weight" : name.substr(end + 1)};
  }
  return {std::string(parent), std::string(leaf)};
}

bool IsTokenEmbedding(std::string_view module) {
  // BERT's sits under "embeddings", and has no head of this kind.
  const auto [parent, leaf] = SplitLast(module);
  return IsOneOf(leaf, {"embed_tokens", "wte", "embed_in", "word_embeddings", "token_embd"}) &&
         !parent.ends_with("embeddings");
}

// Tables that are looked up, and convolution kernels, are matrices too.
bool IsTable(std::string_view module) {
  const std::string_view leaf = SplitLast(module).second;
  const bool embeds = Contains(leaf, "embed") || Contains(leaf, "embd") || leaf.ends_with("_emb");
  const bool projects = Contains(leaf, "proj") || IsOneOf(leaf, {"embed_out", "unembedding"});
  return (embeds && !projects) ||
         IsOneOf(leaf, {"wte", "wpe", "shared", "token_types", "relative_attention_bias",
                        "attn_rel_b", "ssm_conv1d"});
}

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

// GPT-2's Conv1D stores [in, out]. Other families use the same names for ordinary layers.
Orientation OrientationOf(std::string_view module, const Conventions& conventions) {
  if (!IsOneOf(SplitLast(module).second, {"c_attn", "q_attn", "c_proj", "c_fc"})) {
    return Orientation::kOutIn;
  }
  if (conventions.model_type.empty()) return Orientation::kUnknown;
  const bool is_conv1d = IsOneOf(
      conventions.model_type, {"gpt2", "openai-gpt", "imagegpt", "decision_transformer", "clvp"});
  return is_conv1d ? Orientation::kInOut : Orientation::kOutIn;
}

// Dense stacks come either way round, depending on the model and the year. Only one way makes the
// fused gate and up projection fit the down projection.
Orientation StackOrientation(const std::string& parent, const Modules& modules) {
  const auto shape_of = [&](const char* projection) {
    const auto module = modules.find(fmt::format("{}.{}", parent, projection));
    const Tensor* codes = module == modules.end() ? nullptr : FindCodes(module->second);
    return codes != nullptr && codes->shape.size() == 3 ? codes->shape : Shape();
  };
  for (const auto& [first, second] :
       {std::pair("gate_up_proj", "down_proj"), {"input_linear", "output_linear"}}) {
    const Shape up = shape_of(first);
    const Shape down = shape_of(second);
    if (up.empty() || down.empty()) continue;
    if (up[2] == down[1] && up[1] - down[2] == down[2]) return Orientation::kOutIn;
    if (up[1] == down[2] && up[2] - down[1] == down[1]) return Orientation::kInOut;
  }
  return Orientation::kUnknown;
}

class Finder {
 public:
  Finder(Tensors tensors, const Conventions& conventions) : conventions_(conventions) {
    for (auto& [name, tensor] : tensors) {
      auto [module, suffix] = ModuleAndSuffix(name);
      if (!modules_[module].try_emplace(suffix, tensor).second) {
        tensor.Refuse("another tensor is the {:?} of the same layer", suffix);
      }
    }
    if (conventions.ties_head) TieHead();
  }

  Contents Find() && {
    for (const auto& [name, tensors] : modules_) {
      if (AddLayers(name, tensors)) continue;
      for (const auto& [suffix, tensor] : tensors) contents_.other_tensors.push_back(tensor.name);
    }
    std::ranges::sort(contents_.other_tensors);
    std::ranges::sort(contents_.layers, InNaturalOrder, &StoredLayer::name);
    const auto twin = std::ranges::adjacent_find(contents_.layers, {}, &StoredLayer::name);
    if (twin != contents_.layers.end()) twin->tensors.Refuse("it is stored twice");
    return std::move(contents_);
  }

 private:
  void TieHead() {
    std::vector<const Tensors*> embeddings;
    for (const auto& [name, tensors] : modules_) {
      if (FindCodes(tensors) == nullptr) continue;
      if (IsOneOf(SplitLast(name).second, {"lm_head", "embed_out"}) || name == "output") return;
      if (IsTokenEmbedding(name) && tensors.size() == 1) embeddings.push_back(&tensors);
    }
    if (embeddings.size() != 1) return;
    modules_[conventions_.is_gguf ? "output" : "lm_head"].insert(*embeddings.front()->begin());
  }

  // False if the module is no linear layer.
  bool AddLayers(const std::string& name, const Tensors& tensors) {
    const Tensor* codes = FindCodes(tensors);
    if (codes == nullptr || IsTable(name)) return false;
    LayerTensors layer(name, tensors);
    const size_t matrix_rank = tensors.contains("blocks") ? 3 : 2;
    if (codes->shape.size() <= matrix_rank) {
      contents_.layers.push_back({std::move(layer), OrientationOf(name, conventions_)});
      return true;
    }

    auto [parent, projection] = SplitLast(name);
    const bool is_stack = conventions_.is_gguf
                              ? projection.ends_with("_exps")
                              : parent.ends_with("experts") || parent.ends_with("block_sparse_moe");
    if (!is_stack || codes->shape.size() != matrix_rank + 1) return false;
    const int64_t count = codes->shape.front();
    if (count > kMaxExperts)
      codes->Refuse("{} experts are over the limit of {}", count, kMaxExperts);
    if (conventions_.is_gguf) projection.remove_suffix(std::string_view("_exps").size());
    const Orientation orientation = conventions_.is_gguf
                                        ? Orientation::kOutIn
                                        : StackOrientation(std::string(parent), modules_);
    const char* separator = parent.ends_with("experts") ? "" : ".experts";
    for (int64_t e = 0; e < count; ++e) {
      std::string expert = fmt::format("{}{}.{}.{}", parent, separator, e, projection);
      contents_.layers.push_back({layer.Expert(std::move(expert), e, count), orientation});
    }
    return true;
  }

  const Conventions& conventions_;
  Modules modules_;
  Contents contents_;
};

}  // namespace

Contents FindLayers(Tensors tensors, const Conventions& conventions) {
  return Finder(std::move(tensors), conventions).Find();
}

}  // namespace qlinear
