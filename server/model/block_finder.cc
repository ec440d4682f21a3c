#include "server/model/block_finder.h"

#include <absl/strings/strip.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "base/names.h"
#include "server/model/formula.h"

namespace qlinear {
namespace {

// The last parts of the layers' names.
struct Style {
  std::string_view gate;
  std::string_view up;
  std::string_view down;
  std::string_view block_suffix;
};

// The first that fits a down projection wins.
constexpr auto kStyles = std::to_array<Style>({
    {"gate_proj", "up_proj", "down_proj"},
    {"linear_gate", "up_proj", "down_proj"},
    {"w1", "w3", "w2"},
    {"w1", "v1", "w2"},
    {"wi_0", "wi_1", "wo"},
    {"ffn_gate", "ffn_up", "ffn_down"},
    {"ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp", ".shared_expert"},
    {"", "gate_up_proj", "down_proj"},
    {"", "up_proj", "down_proj"},
    {"", "ffn_gate_up", "ffn_down"},
    {"", "ffn_up", "ffn_down"},
    {"", "ffn_up_shexp", "ffn_down_shexp", ".shared_expert"},
    {"", "input_linear", "output_linear"},
    {"", "w13", "w2"},
    {"", "shared_w13", "shared_w2"},
    {"", "wi", "wo"},
    {"", "linear_fc1", "linear_fc2"},
    {"", "fc1", "fc2"},
    {"", "c_fc", "c_proj"},
    {"", "fc_in", "fc_out"},
    {"", "dense_h_to_4h", "dense_4h_to_h"},
});

// An expert's name less its number: "mlp.experts." or "mlp.experts.expert_". Empty for others.
std::string_view ExpertStem(std::string_view prefix) {
  const auto [parent, leaf] = SplitLast(prefix);
  const std::string_view number = absl::StripPrefix(leaf, "expert_");
  if (!parent.ends_with("experts") || !IsNumber(number)) return {};
  return prefix.substr(0, prefix.size() - number.size());
}

class BlockFinder {
 public:
  BlockFinder(const Model& model, const Checkpoint& checkpoint)
      : model_(model), checkpoint_(checkpoint), is_gguf_(checkpoint.writer() == Writer::kGguf) {
    for (const StoredLayer& layer : checkpoint.layers()) names_[layer.name()] = &layer;
    for (const auto* others : {&checkpoint.contents().not_linear, &checkpoint.contents().unknown}) {
      for (const Tensor& tensor : *others) names_.emplace(tensor.name, nullptr);
    }
  }

  std::vector<Block> Find() const {
    std::vector<Block> blocks;
    std::set<std::string_view> expert_sets;
    for (const Layer& layer : model_.layers()) {
      const auto [prefix, leaf] = SplitLast(layer.name);
      if (!IsDown(leaf)) continue;
      const std::string_view stem = ExpertStem(prefix);
      if (!stem.empty() && !expert_sets.insert(stem).second) continue;
      const Tower tower = TowerOf(checkpoint_.config(), prefix);
      std::optional<Block> block =
          stem.empty() ? MlpEndingIn(prefix, leaf, tower) : ExpertsEndingIn(stem, leaf, tower);
      if (block) block->formula = FindFormula(tower, block->name, block->routed);
      // A clamp is for a gate.
      if (block && block->gating == Gating::kNone && block->formula &&
          block->formula->clamp != Clamp()) {
        block->formula.reset();
      }
      if (block) blocks.push_back(*std::move(block));
    }
    return blocks;
  }

 private:
  static bool IsDown(std::string_view leaf) {
    return std::ranges::find(kStyles, leaf, &Style::down) != kStyles.end();
  }

  // The checkpoint's layers and other tensors whose names start with `start`, less that start.
  std::vector<std::string_view> NamesUnder(const std::string& start) const {
    std::vector<std::string_view> rests;
    for (auto entry = names_.lower_bound(start);
         entry != names_.end() && entry->first.starts_with(start); ++entry) {
      rests.push_back(entry->first.substr(start.size()));
    }
    return rests;
  }

  // GGUF keeps a whole decoder layer under one prefix, so only some names there concern the MLP.
  bool Concerns(const Style& style, std::string_view rest) const {
    if (!is_gguf_) return true;
    const bool outside = ContainsAny(rest, {"ffn_norm", "ffn_gate_inp", "ffn_latent"});
    return rest.starts_with("ffn_") && !outside &&
           Contains(rest, "_shexp") == Contains(style.down, "_shexp");
  }

  std::optional<Block> MlpEndingIn(std::string_view prefix, std::string_view down,
                                   const Tower& tower) const {
    const std::string start = fmt::format("{}.", prefix);
    for (const Style& style : kStyles) {
      if (style.down != down) continue;
      const auto is_stranger = [&](std::string_view rest) {
        return Concerns(style, rest) && !IsOneOf(rest, {style.gate, style.up, style.down});
      };
      const auto layer = [&](std::string_view leaf) {
        return model_.FindLayer(start + std::string(leaf));
      };
      const Mlp mlp{layer(style.gate), layer(style.up), layer(down)};
      if (mlp.down == nullptr) return std::nullopt;
      if (mlp.up == nullptr || (mlp.gate == nullptr) != style.gate.empty()) continue;
      const std::optional<Gating> gating = GatingOf(mlp, style, tower.family);
      if (!gating || std::ranges::any_of(NamesUnder(start), is_stranger)) return std::nullopt;
      int64_t scratch = mlp.up->scratch_per_row() + mlp.down->scratch_per_row();
      if (mlp.gate != nullptr) scratch += mlp.gate->scratch_per_row();
      return Block{.name = fmt::format("{}{}", prefix, style.block_suffix),
                   .mlps = {mlp},
                   .gating = *gating,
                   .width = mlp.down->in_features(),
                   .scratch_per_row = scratch};
    }
    return std::nullopt;
  }

  // Empty if the shapes make no MLP, or if it is open which gate row goes with which up row.
  std::optional<Gating> GatingOf(const Mlp& mlp, const Style& style, const Family* family) const {
    const int width = mlp.down->in_features();
    const std::string_view interleaved = family != nullptr ? family->interleaved : "";
    if (mlp.gate != nullptr) {
      const bool fits = mlp.gate->in_features() == mlp.up->in_features() &&
                        mlp.gate->out_features() == width && mlp.up->out_features() == width;
      if (!fits) return std::nullopt;
      return interleaved == "gate_up_proj" ? GatingOfDefused(mlp) : Gating::kHalves;
    }
    const bool is_always_fused = ContainsAny(style.up, {"gate_up", "w13", "input_linear"});
    if (mlp.up->out_features() == width && !is_always_fused) return Gating::kNone;
    const bool is_stacked = names_.at(mlp.up->name)->is_from_stack;
    const bool may_be_fused =
        is_always_fused || style.up == "ffn_up" || (is_stacked && family != nullptr);
    if (mlp.up->out_features() != 2 * width || !may_be_fused) return std::nullopt;
    if (!interleaved.empty() && style.up.ends_with(interleaved)) return Gating::kInterleaved;
    // Stacks with a bias descend from gpt-oss's, and only some have kept its interleaving.
    if (family == nullptr && is_stacked && names_.at(mlp.up->name)->tensors.Has("bias"))
      return std::nullopt;
    return Gating::kHalves;
  }

  // Tools take gpt-oss's interleaved projection apart in two ways, under the same names.
  std::optional<Gating> GatingOfDefused(const Mlp& mlp) const {
    switch (checkpoint_.writer()) {
      case Writer::kGguf:
      case Writer::kAutoRound:
      case Writer::kLlmCompressor:
      case Writer::kMlx: return Gating::kHalves;
      case Writer::kUnquantized:
        // Only MLX keeps the stacks, and only GPTQModel's code saves single experts unquantized.
        if (names_.at(mlp.up->name)->is_from_stack) return Gating::kHalves;
        [[fallthrough]];
      case Writer::kGptqModel:
        if (!ExpertStem(SplitLast(mlp.up->name).first).empty()) return Gating::kInterleaved;
        [[fallthrough]];
      default: return std::nullopt;
    }
  }

  std::optional<Block> ExpertsEndingIn(std::string_view stem, std::string_view down,
                                       const Tower& tower) const {
    if (tower.family != nullptr && tower.family->normalizes_expert_outputs) return std::nullopt;
    // Widths may differ where each half has its own layer, as those for text and for images do.
    const auto shape_of = [](const Block& block) {
      const bool is_split = block.mlps.front().gate != nullptr && block.gating == Gating::kHalves;
      return std::tuple(block.gating, block.in_features(), is_split ? 0 : block.width,
                        block.out_features());
    };
    const auto expert = [&](size_t index) {
      return MlpEndingIn(fmt::format("{}{}", stem, index), down, tower);
    };
    std::optional<Block> all = expert(0);
    if (!all) return std::nullopt;
    while (const auto next = expert(all->mlps.size())) {
      if (shape_of(*next) != shape_of(*all)) return std::nullopt;
      all->mlps.push_back(next->mlps.front());
      all->width = std::max(all->width, next->width);
      all->scratch_per_row = std::max(all->scratch_per_row, next->scratch_per_row);
    }
    all->name = SplitLast(stem).first;
    all->routed = true;
    size_t layers = 0;
    for (const Mlp& mlp : all->mlps) layers += mlp.gate == nullptr ? 2 : 3;
    return NamesUnder(all->name + ".").size() == layers ? all : std::nullopt;
  }

  const Model& model_;
  const Checkpoint& checkpoint_;
  bool is_gguf_;
  std::map<std::string_view, const StoredLayer*> names_;  // Null for a tensor of no layer.
};

}  // namespace

std::vector<Block> FindBlocks(const Model& model, const Checkpoint& checkpoint) {
  return BlockFinder(model, checkpoint).Find();
}

}  // namespace qlinear
