// The back ends against the float64 reference.
#include <cstring>
#include <thread>

#include "tests/support/random.h"
#include "tests/support/reference.h"
#include "tests/support/testing.h"

namespace qlinear::test {
namespace {

using enum FloatType;

constexpr Element ElementAt(int index) { return static_cast<Element>(index % kElementCount); }

// Half a unit in the last place, on top of the bound for F32.
double ToleranceOf(FloatType output) {
  return 2e-5 + (output == kF16 ? 0x1p-11 : output == kBF16 ? 0x1p-8 : 0);
}

struct Input {
  FloatArray values;
  std::vector<float> row_scales;

  Values Exact() const {
    Values exact = ReadValues(values);
    for (size_t i = 0; !row_scales.empty() && i < exact.size(); ++i) {
      exact[i] *= row_scales[i * row_scales.size() / exact.size()];
    }
    return exact;
  }
};

Input RandomInput(Random& random, int rows, int64_t columns, FloatType type) {
  return {FloatArray::From(random.Normal(rows * columns), type),
          random.Normal(type == kE4M3 ? rows : 0)};
}

MatrixSpec RandomSpec(Random& random, Element element) {
  const ElementInfo info = InfoOf(element);
  MatrixSpec spec{.element = element,
                  .rows = random.Pick({1, 15, 16, 17, 33, 100, 257}),
                  .columns = random.Pick({1, 7, 64, 127, 128, 129, 320, 1000, 4500}),
                  .group_columns = random.Pick({0, 0, 16, 32, 64, 128, 128, 256, 1, 24}),
                  .group_rows = random.Pick({1, 1, 1, 1, 8, 128}),
                  .scale_type = info.has_byte_scales() ? random.Pick({kE4M3, kE8M0, kF16})
                                                       : random.Pick({kF16, kBF16, kF32}),
                  .zeros = info.is_integer() && random.Coin(),
                  .offsets = info.is_integer() && random.Between(0, 2) == 0,
                  .act_order = random.Between(0, 3) == 0,
                  .bias = random.Coin()};
  spec.scales_divide = spec.offsets && random.Coin();
  if (!info.is_float() && random.Between(0, 3) == 0) {
    using enum MultiplierType;
    spec.columns = RoundUp<int64_t>(spec.columns, kMultipliedColumns);
    spec.group_columns = kMultipliedColumns;
    spec.group_rows = 1;
    spec.act_order = false;
    spec.multipliers = random.Pick({kByte, kNibble, kCenteredNibble, kLookedUp});
    spec.multiplier_span = random.Pick({8, 16, 32, 64});
  }
  return spec;
}

class BackendTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    backend_ = NewBackend();
    lane_ = backend_->NewLane({.bytes = 64 * kMiB});
  }

  std::unique_ptr<Weights> Upload(const QuantizedMatrix& matrix) {
    return backend_->Upload(Tile(matrix, backend_->tile_order()));
  }

  // Rows [first, first + count) of the input, times each of the matrices, in one launch.
  std::vector<std::string> MultiplyRows(const std::vector<const Weights*>& all, const Input& input,
                                        int first, int count, FloatType output = kF32,
                                        Activation activation = Activation::kIdentity) {
    Reset();
    const int columns = all.front()->layout().columns;
    const int64_t size = SizeOf(input.values.type);
    const int pitch = RoundUp(columns, kInputAlignment);
    uint8_t* data = lane_->shared().Take(size * count * pitch);
    std::memset(data, 0xff, size * count * pitch);  // NaN, which the padding must not pick up.
    for (int64_t m = 0; m < count; ++m) {
      std::memcpy(data + m * pitch * size, &input.values.bytes[(first + m) * columns * size],
                  columns * size);
    }
    float* scales = input.row_scales.empty() ? nullptr : lane_->shared().Take<float>(count);
    if (scales != nullptr) std::copy_n(&input.row_scales[first], count, scales);

    std::vector<Product> products;
    for (const Weights* weights : all) {
      const int rows = weights->layout().rows;
      products.push_back(
          {weights,
           {.data = data,
            .scales = scales,
            .count = count,
            .pitch = pitch,
            .type = input.values.type},
           {lane_->shared().Take(int64_t{count} * rows * SizeOf(output)), rows, output},
           activation});
    }
    lane_->Run({.stages = {products}, .input = products.front().input});
    Wait();
    std::vector<std::string> results;
    results.reserve(products.size());
    for (const Product& product : products)
      results.emplace_back(product.output.data, product.output.At(count, 0));
    return results;
  }

  Values Multiply(const Weights& weights, const Input& input, FloatType output = kF32,
                  Activation activation = Activation::kIdentity) {
    const auto rows = static_cast<int>(input.values.size() / weights.layout().columns);
    return ReadValues(output, MultiplyRows({&weights}, input, 0, rows, output, activation).front());
  }

  Values Dequantize(const Weights& weights, int first_row, int rows, FloatType type = kF32) {
    Reset();
    const size_t bytes = size_t{1} * rows * weights.layout().columns * SizeOf(type);
    uint8_t* output = lane_->shared().Take(static_cast<int64_t>(bytes));
    lane_->Dequantize(weights, first_row, rows, type, output);
    Wait();
    return ReadValues(type, {reinterpret_cast<const char*>(output), bytes});
  }

 private:
  void Reset() {
    lane_->shared().Reset();
    lane_->scratch().Reset();
  }

  void Wait() {
    while (!lane_->Finished()) std::this_thread::yield();
  }

  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Lane> lane_;
};
QLINEAR_ON_EACH_DEVICE(BackendTest);

// Every code at every place of a tile's row. For 16 bits and more, every pattern of the top 16.
QuantizedMatrix AllCodes(Element element, int64_t group) {
  const ElementInfo info = InfoOf(element);
  const int64_t rows = info.is_dense() ? 512 : std::max(1 << info.bits, kPanelRows);
  QuantizedMatrix matrix{
      .element = element, .rows = rows, .columns = kTileColumns, .group_columns = group};
  // Two BF16 terms hold these exactly.
  matrix.codebook = Random(1).Codebook(element);
  for (float& value : matrix.codebook) value = std::round(value * 4096) / 4096;
  for (uint32_t i = 0; i < rows * kTileColumns; ++i) {
    uint32_t code = info.is_dense() ? i : (i / kTileColumns + i) % (1 << info.bits);
    if (info.bits == 32) code = i << 16 | (i * 40503 & 0xffff);
    if (!IsFiniteCode(element, code)) code = 0;
    for (int byte = 0; byte < info.code_bytes(); ++byte) matrix.codes.push_back(code >> 8 * byte);
  }
  matrix.scales = FloatArray::From(std::vector(rows * matrix.column_groups(), 1.0F),
                                   info.has_byte_scales() ? kE4M3 : kF16);
  return matrix;
}

TEST_P(BackendTest, EveryCodeHasItsValue) {
  std::vector<float> identity(size_t{kTileColumns} * kTileColumns);
  for (size_t k = 0; k < kTileColumns; ++k) identity[k * kTileColumns + k] = 1;
  for (int index = 0; index < kElementCount; ++index) {
    for (const int64_t group : {16, 32, 64, 128}) {
      const ElementInfo info = InfoOf(ElementAt(index));
      if (info.is_dense() && group != 128) continue;
      SCOPED_TRACE(fmt::format("{} in groups of {}", info.name, group));
      const QuantizedMatrix matrix = AllCodes(ElementAt(index), group);
      const auto weights = Upload(matrix);
      const Values expected = WeightsOf(matrix);
      ASSERT_TRUE(Dequantize(*weights, 0, static_cast<int>(matrix.rows)) == expected);
      const Values columns = Linear({identity.begin(), identity.end()}, expected, kTileColumns);
      for (const FloatType type : {kF16, kBF16, kF32}) {
        ASSERT_TRUE(Multiply(*weights, {FloatArray::From(identity, type)}) == columns)
            << NameOf(type);
      }
    }
  }
}

TEST_P(BackendTest, SweepAgreesWithFloat64) {
  for (int seed = 0; seed < 60 * kElementCount; ++seed) {
    Random random(seed);
    const QuantizedMatrix matrix = random.Matrix(RandomSpec(random, ElementAt(seed)));
    const int rows = random.Pick({1, 2, 3, 4, 5, 8, 9, 16, 17, 40});
    const FloatType input_type = random.Pick({kF16, kBF16, kF32, kE4M3});
    const FloatType output_type = random.Pick({kF16, kBF16, kF32, kF32});
    // With few outputs, the relative error says little: a sum can cancel, and GELU can vanish.
    const bool few = rows * matrix.rows < 15;
    const auto activation = static_cast<Activation>(few ? 0 : random.Between(0, 6));
    SCOPED_TRACE(fmt::format("seed {}: {} {}×{}, M={}, {} to {}", seed, matrix.FormatName(),
                             matrix.rows, matrix.columns, rows, NameOf(input_type),
                             NameOf(output_type)));
    const auto weights = Upload(matrix);
    const Values exact = WeightsOf(matrix);
    const Input input = RandomInput(random, rows, matrix.columns, input_type);
    ASSERT_LE(RelativeError(Multiply(*weights, input, output_type, activation),
                            Linear(input.Exact(), exact, matrix.columns, matrix.bias, activation)),
              ToleranceOf(output_type) * (few ? 10 : 1));

    const int first = random.Between(0, static_cast<int>(matrix.rows) - 1);
    const int count = random.Between(1, static_cast<int>(matrix.rows) - first);
    const auto begin = exact.begin() + first * matrix.columns;
    ASSERT_LE(LargestError(Dequantize(*weights, first, count, output_type),
                           {begin, begin + count * matrix.columns}),
              output_type == kF32 ? 1e-6 : ToleranceOf(output_type));
  }
}

// On an H100, these layers change to the GEMM at 17 operand rows, at 65 and past 2,500.
TEST_P(BackendTest, LargeBatchesAgreeWithFloat64AndWithEachRowAlone) {
  using Sides = std::array<int, 3>;
  const std::vector all_sides =
      on_gpu() ? std::vector<Sides>{{15000, 4000, 257}, {4000, 4096, 257}, {300, 1100, 4096}}
               : std::vector<Sides>{{100, 1100, 129}};
  Random random(3);
  for (const auto [height, columns, batch] : all_sides) {
    const QuantizedMatrix matrix =
        random.Matrix({.rows = height, .columns = columns, .group_columns = 128, .bias = true});
    const auto weights = Upload(matrix);
    // Reading so many weights back is far quicker than working them out.
    const int checked = std::min(height, 200);
    const Values exact = Dequantize(*weights, 0, checked);
    for (const FloatType type : {kF16, kF32, kE4M3}) {
      SCOPED_TRACE(fmt::format("{}×{}, {}", height, columns, NameOf(type)));
      const Input input = RandomInput(random, batch, columns, type);
      const std::string whole = MultiplyRows({weights.get()}, input, 0, batch).front();
      for (const int rows : {1, 8, 9, 16, 17, 32, 33, 64, 65, 128, 129}) {
        ASSERT_TRUE(whole.ends_with(MultiplyRows({weights.get()}, input, batch - rows, rows)[0]))
            << rows << " rows";
      }
      Values first = input.Exact();
      first.resize(columns);
      ASSERT_LE(RelativeError(ReadValues(kF32, whole.substr(0, sizeof(float) * checked)),
                              Linear(first, exact, columns, matrix.bias)),
                2e-5);
    }
  }
}

// These are tall enough for each of the GPU's block shapes.
TEST_P(BackendTest, ARowHasTheSameBitsInAnyBatch) {
  constexpr int kRows = 37;
  for (int seed = 0; seed < 2 * kElementCount; ++seed) {
    Random random(seed);
    const ElementInfo info = InfoOf(ElementAt(seed));
    MatrixSpec spec = RandomSpec(random, ElementAt(seed));
    spec.rows = on_gpu() ? random.Pick({1100, 2500}) : 70;
    spec.columns = on_gpu() ? random.Pick({1000, 1000, 1000, 5500}) : 1000;
    if (spec.multiplier_span != 0) {
      spec.columns = RoundUp<int64_t>(spec.columns, kMultipliedColumns);
    } else if (info.tuned_spans != 0) {
      spec.group_columns = std::bit_floor<unsigned>(info.tuned_spans);
    }
    const QuantizedMatrix matrix = random.Matrix(spec);
    const auto weights = Upload(matrix);
    const Input input =
        RandomInput(random, kRows, spec.columns, random.Pick({kF16, kBF16, kF32, kE4M3}));
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, matrix.FormatName()));

    const std::string whole = MultiplyRows({weights.get()}, input, 0, kRows).front();
    const size_t row_bytes = 4 * spec.rows;
    for (const auto& [first, count] : {std::pair(0, kRows), {36, 1}, {5, 4}, {11, 9}, {3, 16}}) {
      ASSERT_TRUE(MultiplyRows({weights.get()}, input, first, count).front() ==
                  whole.substr(first * row_bytes, count * row_bytes))
          << count << " rows";
    }
    Values last = input.Exact();
    last.erase(last.begin(), last.end() - spec.columns);
    ASSERT_LE(RelativeError(ReadValues(kF32, whole.substr(whole.size() - row_bytes)),
                            Linear(last, WeightsOf(matrix), spec.columns, matrix.bias)),
              2e-5);
  }
}

// On an H100, these batches take each of the GEMV's shapes of block, and so many
// products are listed.
TEST_P(BackendTest, EachCompiledKernelGivesTheSameRightBits) {
  Random random(1);
  for (int index = 0; index < kElementCount; ++index) {
    for (MatrixSpec spec : TunedSpecs(ElementAt(index))) {
      spec.rows = on_gpu() ? 2200 : 20;
      spec.columns = spec.multiplier_span == 0 ? 300 : 2 * kMultipliedColumns;
      const QuantizedMatrix matrix = random.Matrix(spec);
      const auto weights = Upload(matrix);
      ASSERT_EQ(weights->layout().format.tuned, on_gpu());
      const Values exact = WeightsOf(matrix);
      ASSERT_LE(LargestError(Dequantize(*weights, 0, static_cast<int>(spec.rows)), exact), 1e-6);
      for (const FloatType type : {kF16, kBF16}) {
        SCOPED_TRACE(fmt::format("{}, {}", matrix.FormatName(), NameOf(type)));
        const Input input = RandomInput(random, 60, spec.columns, type);
        const std::string whole = MultiplyRows({weights.get()}, input, 0, 60).front();
        for (const int rows : {30, 16}) {
          ASSERT_TRUE(whole.starts_with(MultiplyRows({weights.get()}, input, 0, rows).front()))
              << rows;
        }
        const std::string first = MultiplyRows({weights.get()}, input, 0, 1).front();
        ASSERT_TRUE(whole.starts_with(first));
        const std::vector<const Weights*> listed(on_gpu() ? 17 : 1, weights.get());
        ASSERT_TRUE(whole.starts_with(MultiplyRows(listed, input, 0, 5).back()));
        Values x = input.Exact();
        x.resize(spec.columns);
        ASSERT_LE(
            RelativeError(ReadValues(kF32, first), Linear(x, exact, spec.columns, matrix.bias)),
            2e-5);
      }
    }
  }
}

// More than fit into a kernel's argument, with formats that differ and formats that agree.
TEST_P(BackendTest, SharingALaunchChangesNoBit) {
  Random random(1);
  std::vector<std::unique_ptr<Weights>> owned;
  std::vector<const Weights*> all;
  for (int i = 0; i < 60; ++i) {
    MatrixSpec spec = i % 3 == 0 ? RandomSpec(random, ElementAt(i / 3))
                                 : MatrixSpec{.rows = random.Between(1, 3000),
                                              .group_columns = 128,
                                              .act_order = random.Coin()};
    spec.columns = 1280;
    all.push_back(owned.emplace_back(Upload(random.Matrix(spec))).get());
  }
  const Input input = RandomInput(random, 3, 1280, kF16);
  const std::vector<std::string> together = MultiplyRows(all, input, 0, 3);
  for (size_t i = 0; i < all.size(); ++i) {
    ASSERT_TRUE(MultiplyRows({all[i]}, input, 0, 3).front() == together[i]) << "matrix " << i;
  }
}

TEST_P(BackendTest, F32InputKeepsItsRange) {
  Random random(2);
  const QuantizedMatrix matrix = random.Matrix({.rows = 64, .columns = 512, .group_columns = 128});
  const auto weights = Upload(matrix);
  for (const float size : {1e-25F, 1e-8F, 1e6F, 1e30F}) {
    const Input input{FloatArray::From(random.Normal(matrix.columns, size))};
    EXPECT_LE(
        RelativeError(Multiply(*weights, input), Linear(input.Exact(), WeightsOf(matrix), 512)),
        2e-5)
        << size;
  }
}

}  // namespace
}  // namespace qlinear::test
