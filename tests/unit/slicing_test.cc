#include "kernels/format/slicing.h"

#include "server/model/sharding.h"
#include "tests/support/random.h"
#include "tests/support/reference.h"
#include "tests/support/testing.h"

namespace qlinear::test {
namespace {

// Adds the slice's weights and bias where they belong.
void AddSlice(const QuantizedMatrix& matrix, const Slice& slice, Values& weights,
              std::vector<float>& bias) {
  if (slice.rows.empty()) return;
  const QuantizedMatrix part = TakeSlice(matrix, slice);
  const Values values = WeightsOf(part);
  ASSERT_EQ(part.scales.size(), part.row_groups() * part.column_groups());
  auto value = values.begin();
  size_t held_row = 0;
  for (const Interval& rows : slice.rows) {
    for (int n = rows.first; n < rows.first + rows.count; ++n) {
      if (!part.bias.empty()) bias[n] += part.bias[held_row++];
      for (const auto [first, count] : slice.columns) {
        for (int k = first; k < first + count; ++k) weights[n * matrix.columns + k] += *value++;
      }
    }
  }
}

TEST(SlicingTest, TheShardsOfAnMlpAddUpToItExactly) {
  for (int seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const int width = random.Between(1, 300);
    const Gating gating = random.Pick({Gating::kNone, Gating::kHalves, Gating::kInterleaved});
    std::vector<QuantizedMatrix> matrices;
    std::vector<Layer> layers;
    std::vector<Grain> grains;
    for (const auto& [rows, columns] :
         {std::pair(gating == Gating::kNone ? width : 2 * width, 20), {20, width}, {width, 50}}) {
      QuantizedMatrix& matrix = matrices.emplace_back(
          random.Matrix({.element = random.Pick({Element::kU4, Element::kU8, Element::kF32}),
                         .rows = rows,
                         .columns = columns,
                         .group_columns = random.Pick({0, 1, 24, 64}),
                         .group_rows = random.Pick({1, 1, 6, 128}),
                         .zeros = random.Coin(),
                         .offsets = random.Coin(),
                         .act_order = random.Coin(),
                         .bias = true}));
      // Groups of any size, and empty ones.
      for (int32_t& group : matrix.group_of_column)
        group = seed % 2 == 0 ? group : random.Between(0, group);
      layers.push_back({std::to_string(layers.size()), {rows, columns}});
      grains.push_back({matrix.group_rows, matrix.group_columns, matrix.group_of_column});
    }
    Model outline("m", "", std::move(layers));
    outline.SetBlocks({{.mlps = {{nullptr, outline.FindLayer("0"), outline.FindLayer("1")}},
                        .gating = gating,
                        .width = width}});

    const int shards = random.Between(2, 5);
    for (size_t i = 0; i < matrices.size(); ++i) {
      Values weights(matrices[i].rows * matrices[i].columns);
      std::vector<float> bias(matrices[i].rows);
      for (int shard = 0; shard < shards; ++shard) {
        AddSlice(matrices[i], CutModel(outline, grains, {shard, shards})[i], weights, bias);
      }
      ASSERT_TRUE(weights == WeightsOf(matrices[i]) && bias == matrices[i].bias)
          << seed << ' ' << i;
    }
  }
}

TEST(SlicingTest, MultipliersGoWithTheirGroups) {
  MatrixSpec spec = TwoLevelSpec(Element::kU4, 32);
  spec.rows = 5;
  spec.columns = 768;
  const QuantizedMatrix matrix = Random(1).Matrix(spec);
  for (const std::vector<Slice>& slices :
       {std::vector<Slice>{{5, 768, {{0, 1}, {3, 2}}}, {5, 768, {{1, 2}}}},
        {{5, 768, {{0, 5}}, {{0, 256}}}, {5, 768, {{0, 5}}, {{256, 512}}}}}) {
    Values weights(spec.rows * spec.columns);
    std::vector<float> bias;
    for (const Slice& slice : slices) AddSlice(matrix, slice, weights, bias);
    EXPECT_EQ(weights, WeightsOf(matrix));
  }
}

}  // namespace
}  // namespace qlinear::test
