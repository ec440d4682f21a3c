#include "server/model/block_finder.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "base/names.h"
#include "server/model/model_types.h"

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
    {"w1", "w3", "w2"},
    {"ffn_gate", "ffn_up", "ffn_down"},
    {"ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp", ".shared_expert"},
    {"", "gate_up_proj", "down_proj"},
    {"", "up_proj", "down_proj"},
    {"", "ffn_up", "ffn_down"},
    {"", "fc1", "fc2"},
    {"", "c_fc", "c_proj"},
    {"", "fc_in", "fc_out"},
    {"", "dense_h_to_4h", "dense_4h_to_h"},
});

bool IsExpert(std::string_view prefix) {
  const auto [parent, number] = SplitLast(prefix);
  return parent.ends_with("experts") && !number.empty() &&
         std::ranges::all_of(number, [](unsigned char c) { return std::isdigit(c) != 0; });
}

class BlockFinder {
 public:
  BlockFinder(const Model& model, const Checkpoint& checkpoint)
      : model_(model), is_gguf_(checkpoint.is_gguf()), formula_(FindFormula(checkpoint)) {
    for (const StoredLayer& layer : checkpoint.layers()) names_.insert(layer.name());
    names_.insert(checkpoint.other_tensors().begin(), checkpoint.other_tensors().end());
  }

  std::vector<Block> Find() const {
    std::vector<Block> blocks;
    std::set<std::string_view> expert_sets;
    for (const Layer& layer : model_.layers()) {
      const auto [prefix, leaf] = SplitLast(layer.name);
      std::optional<Block> block;
      if (!IsExpert(prefix)) {
        block = MlpEndingIn(prefix, leaf);
      } else if (IsDown(leaf) && expert_sets.insert(SplitLast(prefix).first).second) {
        block = ExpertsEndingIn(SplitLast(prefix).first, leaf);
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
    for (auto name = names_.lower_bound(start); name != names_.end() && name->starts_with(start);
         ++name) {
      rests.push_back(name->substr(start.size()));
    }
    return rests;
  }

  // GGUF keeps a whole decoder layer under one prefix, so only some names there concern the MLP.
  bool Concerns(const Style& style, std::string_view rest) const {
    if (!is_gguf_) return true;
    const bool outside = rest.starts_with("ffn_norm") || rest.starts_with("ffn_gate_inp");
    return rest.starts_with("ffn_") && !outside &&
           Contains(rest, "_shexp") == Contains(style.down, "_shexp");
  }

  std::optional<Block> MlpEndingIn(std::string_view prefix, std::string_view down) const {
    if (!IsDown(down)) return std::nullopt;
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
      if (mlp.up == nullptr || (mlp.gate == nullptr) != style.gate.empty()) continue;
      const std::optional<Gating> gating = GatingOf(mlp, style);
      if (!gating || std::ranges::any_of(NamesUnder(start), is_stranger)) return std::nullopt;
      int64_t scratch = mlp.up->scratch_per_row() + mlp.down->scratch_per_row();
      if (mlp.gate != nullptr) scratch += mlp.gate->scratch_per_row();
      return Block{.name = fmt::format("{}{}", prefix, style.block_suffix),
                   .mlps = {mlp},
                   .gating = *gating,
                   .formula = formula_,
                   .scratch_per_row = scratch};
    }
    return std::nullopt;
  }

  // Empty if the shapes make no MLP, or leave its formula open.
  std::optional<Gating> GatingOf(const Mlp& mlp, const Style& style) const {
    const int width = mlp.down->in_features();
    const bool clamps = formula_ && formula_->clamp > 0;
    if (mlp.gate != nullptr) {
      const bool fits = mlp.gate->in_features() == mlp.up->in_features() &&
                        mlp.gate->out_features() == width && mlp.up->out_features() == width;
      return fits ? std::optional(Gating::kHalves) : std::nullopt;
    }
    // How gate and up are fused depends on the model's type.
    if (IsOneOf(style.up, {"gate_up_proj", "ffn_up"}) && mlp.up->out_features() == 2 * width) {
      if (!formula_) return std::nullopt;
      return clamps ? Gating::kInterleaved : Gating::kHalves;
    }
    const bool ungated = mlp.up->out_features() == width && style.up != "gate_up_proj" && !clamps;
    return ungated ? std::optional(Gating::kNone) : std::nullopt;
  }

  std::optional<Block> ExpertsEndingIn(std::string_view prefix, std::string_view down) const {
    const auto shape_of = [](const Block& block) {
      return std::tuple(block.gating, block.in_features(), block.intermediate_features(),
                        block.out_features());
    };
    std::optional<Block> all = MlpEndingIn(fmt::format("{}.0", prefix), down);
    if (!all) return std::nullopt;
    while (const auto next = MlpEndingIn(fmt::format("{}.{}", prefix, all->mlps.size()), down)) {
      if (shape_of(*next) != shape_of(*all)) return std::nullopt;
      all->mlps.push_back(next->mlps.front());
      all->scratch_per_row = std::max(all->scratch_per_row, next->scratch_per_row);
    }
    size_t layers = 0;
    for (const Mlp& mlp : all->mlps) layers += mlp.gate == nullptr ? 2 : 3;
    if (NamesUnder(fmt::format("{}.", prefix)).size() != layers) return std::nullopt;
    all->name = prefix;
    all->routed = true;
    return all;
  }

  const Model& model_;
  bool is_gguf_;
  std::optional<GateFormula> formula_;
  std::set<std::string_view> names_;
};

}  // namespace

std::vector<Block> FindBlocks(const Model& model, const Checkpoint& checkpoint) {
  return BlockFinder(model, checkpoint).Find();
}

}  // namespace qlinear
