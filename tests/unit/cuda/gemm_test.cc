// Every way to launch the GEMM, whichever the plan would choose, against the GEMV's bits.
#include <algorithm>
#include <numeric>

#include "kernels/cuda/cuda_lane.h"
#include "tests/support/random.h"
#include "tests/support/testing.h"

namespace qlinear::test {
namespace {

class CudaGemmTest : public testing::Test {
 protected:
  void SetUp() override {
    if (!MachineHasGpu()) GTEST_SKIP() << "this machine has no GPU";
    backend_ = NewCudaBackend(0);
    device_ = cuda::Device::Describe(0);
    lane_ = std::make_unique<cuda::CudaLane>(device_, LaneOptions{.bytes = 16 * kMiB});
  }

  std::unique_ptr<Weights> Upload(const MatrixSpec& spec) {
    return backend_->Upload(Tile(random_.Matrix(spec), backend_->tile_order()));
  }

  InputRows RandomRows(int rows, int columns, FloatType type) {
    const Bytes values = FloatArray::From(random_.Normal(int64_t{rows} * columns), type).bytes;
    uint8_t* data = lane_->shared().Take(std::ssize(values));
    std::ranges::copy(values, data);
    return {.data = data, .count = rows, .pitch = columns, .type = type};
  }

  OutputRows NewOutput(int rows, int columns) {
    return {lane_->shared().Take(int64_t{4} * rows * columns), columns, FloatType::kF32};
  }

  // Neither the matrix nor the batch fills its last block.
  void CompareWithGemv(MatrixSpec spec, int columns, FloatType type) {
    constexpr int kBatch = 137;
    spec.rows = 150;
    spec.columns = columns;
    lane_->shared().Reset();
    const auto weights = Upload(spec);
    SCOPED_TRACE(fmt::format("{} in groups of {}, K={}, {}", InfoOf(spec.element).name,
                             spec.group_columns, columns, NameOf(type)));
    const Product whole{weights.get(), RandomRows(kBatch, columns, type), NewOutput(kBatch, 150),
                        Activation::kSilu};
    const std::string expected = ByGemv(whole);

    const auto& on_device = static_cast<const cuda::CudaWeights&>(*weights);
    cuda::StageJob stage = on_device.StageJobFor(whole.input, /*for_gemm=*/true);
    if (!stage.for_gemm) return;
    stage.staged = lane_->scratch().Take(stage.staged_bytes());
    const cuda::Jobs<cuda::StageJob> stages{.carried = {stage}};
    lane_->launcher().Launch(cuda::PlanStage({&stage, 1}, false), &stages, /*overlap=*/false);

    cuda::ProductJob job = on_device.ProductJobFor(stage, whole.output, whole.activation);
    const cuda::Multiplying products{&weights->layout().format, stage.operand, {&job, 1}};
    const cuda::ProductArguments arguments{
        *products.format, TermsOf(products.operand), {.carried = {job}}};
    for (const cuda::GemmChoice choice : Choices(products)) {
      const cuda::KernelPlan plan =
          PlanGemm(*products.format, products.operand, products.jobs, choice);
      cuda::LoadKernel(plan.kernel, choice.variant.most_shared_bytes());
      lane_->launcher().Launch(plan, &arguments, /*overlap=*/true);
      EXPECT_TRUE(TakeOutput(whole) == expected)
          << "width " << choice.variant.width << ", for Hopper " << choice.variant.for_hopper
          << ", cluster " << choice.cluster;
    }
  }

  // Hopper also runs what the other GPUs get.
  cuda::GemmChoices Choices(const cuda::Multiplying& products) const {
    cuda::GemmChoices choices = ListGemmChoices(products.jobs, /*is_hopper=*/false);
    if (device_.is_hopper) {
      std::ranges::copy(ListGemmChoices(products.jobs, /*is_hopper=*/true),
                        std::back_inserter(choices));
    }
    return choices;
  }

  std::string ByGemv(const Product& whole) {
    for (int first = 0; first < whole.input.count; first += cuda::kBatchTile) {
      Product some = whole;
      some.input.data = whole.input.RowData(first);
      some.input.count = std::min(cuda::kBatchTile, whole.input.count - first);
      some.output = whole.output.From(first, 0);
      lane_->scratch().Reset();
      lane_->Run({.stages = {std::vector{some}}});
      AwaitLane();
    }
    return TakeOutput(whole);
  }

  // Leaves zeros, so that the next launch cannot pass by doing nothing.
  std::string TakeOutput(const Product& product) {
    AwaitLane();
    const std::span output(product.output.data, product.output.At(product.input.count, 0));
    std::string bytes(output.begin(), output.end());
    std::ranges::fill(output, 0);
    return bytes;
  }

  void AwaitLane() { cuda::Check(cudaStreamSynchronize(lane_->stream()), "run a kernel"); }

  Random random_{1};
  std::unique_ptr<Backend> backend_;
  cuda::Device device_;
  std::unique_ptr<cuda::CudaLane> lane_;
};

TEST_F(CudaGemmTest, EachCompiledKernelGivesTheGemvsBits) {
  for (int index = 0; index < kElementCount; ++index) {
    for (const MatrixSpec& spec : TunedSpecs(static_cast<Element>(index))) {
      for (const FloatType type : {FloatType::kF16, FloatType::kF32})
        CompareWithGemv(spec, 10 * kTileColumns, type);
    }
  }
}

// As a block of experts has them: gathered rows, ragged counts, and one launch.
TEST_F(CudaGemmTest, ManyProductsGiveTheGemvsBits) {
  constexpr int kExperts = 40;
  constexpr int kSide = 1024;
  constexpr int kBatch = 150;
  const auto weights = Upload({.rows = kSide, .columns = kSide, .group_columns = 128});
  const InputRows input = RandomRows(kBatch, kSide, FloatType::kF16);
  const std::string expected = ByGemv({weights.get(), input, NewOutput(kBatch, kSide)});

  const std::span picks(lane_->shared().Take<int32_t>(kBatch), kBatch);
  std::iota(picks.rbegin(), picks.rend(), 0);
  Steps steps{.input = input, .routing = std::as_bytes(picks)};
  for (int i = 0; i < kExperts; ++i) {
    InputRows some = input;
    some.count = i == 0 ? kBatch : random_.Between(1, 70);
    some.picks = &picks[random_.Between(0, kBatch - some.count)];
    steps.stages[0].push_back({weights.get(), some, NewOutput(some.count, kSide)});
  }
  ASSERT_TRUE(cuda::SuitsGemm(steps.stages[0]));
  lane_->Run(steps);
  constexpr size_t kRowBytes = sizeof(float) * kSide;
  for (const Product& product : steps.stages[0]) {
    std::string rows;
    for (const int32_t row : std::span(product.input.picks, product.input.count))
      rows += expected.substr(row * kRowBytes, kRowBytes);
    ASSERT_TRUE(TakeOutput(product) == rows) << product.input.count << " rows";
  }
}

TEST_F(CudaGemmTest, EachCountOfSlicesGivesTheGemvsBits) {
  for (const int columns : {8, 304, 640, 1024, 2560, 5000}) {
    CompareWithGemv({.group_columns = 128, .act_order = true}, columns, FloatType::kBF16);
    CompareWithGemv({.element = Element::kU8}, columns, FloatType::kF16);
  }
}

}  // namespace
}  // namespace qlinear::test
