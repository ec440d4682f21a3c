#include "server/model/model.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/names.h"

namespace qlinear {
namespace {

template <typename Item>
std::string Suggest(const std::vector<Item>& items, const std::string& name) {
  if (items.empty()) return ", nor any other";
  const auto nearest = std::ranges::min_element(
      items, {}, [&](const Item& item) { return RoughDistance(item.name, name); });
  return fmt::format("; the nearest of its {} is {}", items.size(), Quoted(nearest->name));
}

}  // namespace

const char* Layer::KernelName(TileOrder order) const {
  if (weights == nullptr) return "";
  if (order == TileOrder::kSimd) return "cpu";
  return weights->layout().format.tuned ? "tensor-core" : "general";
}

const char* Block::FormulaName() const {
  constexpr std::array kNames{"identity", "relu",       "gelu", "gelu_tanh",
                              "silu",     "quick_gelu", "relu2"};
  if (!formula) return "";
  return formula->clamp.kind == ClampKind::kSwiglu ? "clamped_swiglu"
                                                   : kNames[static_cast<int>(formula->activation)];
}

Model::Model(std::string name, std::string path, std::vector<Layer> layers, Shard shard)
    : name_(std::move(name)), path_(std::move(path)), layers_(std::move(layers)), shard_(shard) {
  for (const Layer& layer : layers_) layer_by_name_[layer.name] = &layer;
}

int64_t Model::bytes() const {
  int64_t bytes = 0;
  for (const Layer& layer : layers_) bytes += layer.bytes();
  return bytes;
}

const Layer* Model::FindLayer(const std::string& name) const {
  const auto found = layer_by_name_.find(name);
  return found == layer_by_name_.end() ? nullptr : found->second;
}

const Layer& Model::GetLayer(const std::string& name) const {
  if (const Layer* layer = FindLayer(name)) return *layer;
  Fail(Code::kNotFound, "model {:?} has no layer {}{}", name_, Quoted(name),
       Suggest(layers_, name));
}

const Block* Model::FindBlock(const std::string& name) const {
  const auto found = block_by_name_.find(name);
  return found == block_by_name_.end() ? nullptr : found->second;
}

const Block& Model::GetBlock(const std::string& name) const {
  if (const Block* block = FindBlock(name)) return *block;
  Fail(Code::kNotFound, "model {:?} has no block {}{}", name_, Quoted(name),
       Suggest(blocks_, name));
}

void Model::SetBlocks(std::vector<Block> blocks) {
  blocks_ = std::move(blocks);
  for (const Block& block : blocks_) block_by_name_[block.name] = &block;
}

}  // namespace qlinear
