#include "server/model/sharding.h"

#include <algorithm>
#include <numeric>

namespace qlinear {
namespace {

// The shard's share of `total` items that come in whole units, but for the last.
Interval ShareOf(int64_t total, int64_t unit, Shard shard) {
  const auto start = [&](int index) {
    return static_cast<int>(std::min(CeilDiv(total, unit) * index / shard.count * unit, total));
  };
  return {start(shard.index), start(shard.index + 1) - start(shard.index)};
}

// Whole groups of a down projection's columns, sorted by group.
Intervals ShareOfColumns(int columns, const Grain& grain, Shard shard) {
  constexpr int64_t kNarrowest = 32;
  Intervals share;
  if (grain.group_of_column.empty() || grain.group_columns == columns) {
    const bool is_grouped = grain.group_columns < columns || grain.has_multipliers;
    const int64_t group = is_grouped ? grain.group_columns : 1;
    Append(ShareOf(columns, RoundUp(kNarrowest, group), shard), share);
    return share;
  }
  std::vector<int> sorted(columns);
  std::iota(sorted.begin(), sorted.end(), 0);
  std::ranges::sort(sorted, {},
                    [&](int column) { return std::pair(grain.group_of_column[column], column); });
  const auto [first, count] = ShareOf(CeilDiv<int64_t>(columns, grain.group_columns), 1, shard);
  for (const int column : sorted) {
    const int group = grain.group_of_column[column];
    if (group >= first && group < first + count) Append({column, 1}, share);
  }
  return share;
}

// The rows of a fused gate and up projection that give these intermediate values.
Intervals FusedRows(const Intervals& hidden, const Block& block) {
  Intervals rows;
  if (block.gating == Gating::kInterleaved) {
    for (const auto [first, count] : hidden) rows.push_back({2 * first, 2 * count});
    return rows;
  }
  for (const int half : {0, block.width}) {
    for (const auto [first, count] : hidden) Append({half + first, count}, rows);
  }
  return rows;
}

class Cutter {
 public:
  Cutter(const Model& outline, std::span<const Grain> grains, Shard shard)
      : layers_(outline.layers()), grains_(grains), shard_(shard) {
    for (const Layer& layer : layers_) slices_.push_back(layer.slice);
    for (const Layer& layer : layers_) CutIntoRows(layer);
    for (const Block& block : outline.blocks()) block.routed ? DealExperts(block) : CutMlp(block);
  }

  std::vector<Slice> slices() && { return std::move(slices_); }

 private:
  Slice& SliceOf(const Layer* layer) { return slices_[layer - layers_.data()]; }
  const Grain& GrainOf(const Layer* layer) const { return grains_[layer - layers_.data()]; }

  void CutIntoRows(const Layer& layer) {
    const int64_t group = GrainOf(&layer).group_rows;
    const int64_t unit = group > 1 && group < layer.out_features() ? group : kPanelRows;
    Intervals& rows = SliceOf(&layer).rows = {};
    Append(ShareOf(layer.out_features(), unit, shard_), rows);
  }

  void CutMlp(const Block& block) {
    const auto [gate, up, down] = block.mlps.front();
    const Intervals hidden = ShareOfColumns(down->in_features(), GrainOf(down), shard_);
    const bool fused = gate == nullptr && block.gating != Gating::kNone;
    if (gate != nullptr) SliceOf(gate).rows = hidden;
    SliceOf(up).rows = fused ? FusedRows(hidden, block) : hidden;

    Slice& slice = SliceOf(down) = down->slice;
    slice.columns = hidden;
    const auto has_column_0 = [](Interval columns) { return columns.first == 0; };
    slice.has_bias = std::ranges::any_of(hidden, has_column_0);
    if (hidden.empty()) slice.rows.clear();
  }

  void DealExperts(const Block& block) {
    const auto [first, count] = ShareOf(std::ssize(block.mlps), 1, shard_);
    for (int expert = 0; expert < std::ssize(block.mlps); ++expert) {
      const auto [gate, up, down] = block.mlps[expert];
      for (const Layer* layer : {gate, up, down}) {
        if (layer == nullptr) continue;
        SliceOf(layer) = layer->slice;
        if (expert < first || expert >= first + count) SliceOf(layer).rows.clear();
      }
    }
  }

  const std::vector<Layer>& layers_;
  std::span<const Grain> grains_;
  Shard shard_;
  std::vector<Slice> slices_;
};

}  // namespace

std::vector<Slice> CutModel(const Model& outline, std::span<const Grain> grains, Shard shard) {
  return Cutter(outline, grains, shard).slices();
}

QuantizedMatrix TakeSlice(const QuantizedMatrix& matrix, const Slice& slice) {
  QuantizedMatrix part =
      slice.has_all_columns() ? TakeRows(matrix, slice.rows) : TakeColumns(matrix, slice.columns);
  if (!slice.has_bias) part.bias.clear();
  return part;
}

}  // namespace qlinear
