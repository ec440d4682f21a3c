#include <thread>

#include "tests/integration/cluster.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/random.h"

namespace qlinear::test {
namespace {

// An MLP or a set of experts, with a mix of 4-bit and dense layers, and its float64 meaning.
class RandomBlock {
 public:
  RandomBlock(int seed, CheckpointWriter& writer)
      : random_(seed), style_(static_cast<Style>(seed % 3)), name_(fmt::format("b{}.mlp", seed)) {
    if (experts_ > 0) name_ += ".experts";
    const int width = random_.Pick({8, 100, 192, 333});
    for (int e = 0; e < std::max(experts_, 1); ++e) {
      const auto add = [&](const char* leaf, int64_t rows, int64_t columns) {
        const bool dense = random_.Between(0, 4) == 0;
        const QuantizedMatrix matrix =
            random_.Matrix({.element = dense ? Element::kBF16 : Element::kU4,
                            .rows = rows,
                            .columns = columns,
                            .group_columns = 64,
                            .zeros = random_.Coin(),
                            .act_order = random_.Coin(),
                            .bias = random_.Coin()});
        const std::string name =
            experts_ > 0 ? fmt::format("{}.{}.{}", name_, e, leaf) : name_ + '.' + leaf;
        dense ? writer.AddDense(name, matrix) : writer.AddGptq(name, matrix);
        layers_[{e, leaf}] = {WeightsOf(matrix), matrix.bias};
      };
      if (style_ == Style::kGated) add("gate_proj", width, features_);
      style_ == Style::kFused ? add("gate_up_proj", 2L * width, features_)
                              : add("up_proj", width, features_);
      add("down_proj", features_, width);
    }
  }

  v1::FeedForwardRequest Request(int rows) {
    v1::FeedForwardRequest request;
    request.set_block(name_);
    request.set_output_dtype(v1::DATA_TYPE_F32);
    request.set_activation(random_.Pick({v1::ACTIVATION_UNSPECIFIED, v1::ACTIVATION_GELU,
                                         v1::ACTIVATION_QUICK_GELU, v1::ACTIVATION_RELU2}));
    if (style_ != Style::kUngated && random_.Coin()) ChooseClamp(request);
    *request.mutable_input() = MakeTensor(random_.Normal(int64_t{rows} * features_), rows,
                                          static_cast<v1::DataType>(random_.Between(1, 4)));
    // A row may well name an expert twice.
    for (const float weight : random_.Normal(experts_ > 0 ? rows * random_.Pick({1, 2, 8}) : 0)) {
      request.add_expert_ids(random_.Between(-1, experts_ - 1));
      request.add_expert_weights(weight);
    }
    return request;
  }

  Values Expected(const v1::FeedForwardRequest& request) const {
    const Values x = Exact(request.input());
    const auto rows = static_cast<int>(request.input().shape(0));
    const int top_k = std::max(request.expert_ids_size() / rows, 1);
    Values y(x.size());
    for (int i = 0; i < rows * top_k; ++i) {
      if (experts_ > 0 && request.expert_ids(i) == -1) continue;
      const int64_t start = int64_t{i} / top_k * features_;
      const Values part = RunMlp(experts_ > 0 ? request.expert_ids(i) : 0,
                                 {x.begin() + start, x.begin() + start + features_}, request);
      for (int n = 0; n < features_; ++n)
        y[start + n] += (experts_ > 0 ? request.expert_weights(i) : 1) * part[n];
    }
    return y;
  }

 private:
  enum class Style : uint8_t { kGated, kFused, kUngated };

  void ChooseClamp(v1::FeedForwardRequest& request) {
    v1::Clamp& clamp = *request.mutable_clamp();
    clamp.set_kind(static_cast<v1::ClampKind>(random_.Between(2, 4)));
    clamp.set_limit(0.75);
    if (clamp.kind() != v1::CLAMP_KIND_SWIGLU) return;
    clamp.set_alpha(1.25);
    request.clear_activation();
  }

  static double Gated(double gate, double up, const v1::FeedForwardRequest& request) {
    const Activation activation = request.activation() == v1::ACTIVATION_UNSPECIFIED
                                      ? Activation::kSilu
                                      : static_cast<Activation>(request.activation() - 1);
    const double limit = request.clamp().limit();
    const double low_gate = std::min(gate, limit);
    const double low_up = std::clamp(up, -limit, limit);
    switch (request.clamp().kind()) {
      case v1::CLAMP_KIND_BEFORE_ACTIVATION: return Activated(activation, low_gate) * low_up;
      case v1::CLAMP_KIND_AFTER_ACTIVATION:
        return std::min(Activated(activation, gate), limit) * low_up;
      case v1::CLAMP_KIND_SWIGLU:
        return low_gate / (1 + std::exp(-request.clamp().alpha() * low_gate)) * (low_up + 1);
      default: return Activated(activation, gate) * up;
    }
  }

  Values RunMlp(int expert, const Values& x, const v1::FeedForwardRequest& request) const {
    const auto apply = [&](const char* leaf, const Values& input) {
      const auto& [weights, bias] = layers_.at({expert, leaf});
      return Linear(input, weights, std::ssize(input), bias);
    };
    Values hidden = apply(style_ == Style::kFused   ? "gate_up_proj"
                          : style_ == Style::kGated ? "gate_proj"
                                                    : "up_proj",
                          x);
    Values up = style_ == Style::kGated ? apply("up_proj", x) : Values(hidden.size(), 1);
    if (style_ == Style::kFused) up.assign(hidden.begin() + std::ssize(hidden) / 2, hidden.end());
    hidden.resize(up.size());
    for (size_t i = 0; i < up.size(); ++i) hidden[i] = Gated(hidden[i], up[i], request);
    return apply("down_proj", hidden);
  }

  Random random_;
  Style style_;
  std::string name_;
  int experts_ = random_.Pick({0, 1, 5, 24});
  int features_ = random_.Pick({17, 128, 200});
  std::map<std::pair<int, std::string>, std::pair<Values, std::vector<float>>> layers_;
};

class FeedForwardTest : public DeviceTest {
 protected:
  Words WriteBlocks(int count, Words flags = {}) {
    CheckpointWriter writer;
    for (int seed = 0; seed < count; ++seed) blocks_.emplace_back(seed, writer);
    flags.insert(flags.end(), {"--device", GetParam(), "--model",
                               writer.Save(folder_.path(), GptqConfig(4, 64))});
    return flags;
  }

  TempDir folder_;
  Rig rig_;
  std::vector<RandomBlock> blocks_;
};
QLINEAR_ON_EACH_DEVICE(FeedForwardTest);

TEST_P(FeedForwardTest, RandomBlocksAgreeWithFloat64) {
  const Words flags = WriteBlocks(18);
  for (const int shards : {1, 3}) {
    const Cluster cluster(shards, flags);
    Client client(cluster.options());
    for (RandomBlock& block : blocks_) {
      for (const int rows : {1, 4, 16, 21, 400}) {
        const v1::FeedForwardRequest request = block.Request(rows);
        ASSERT_LE(RelativeError(Exact(client.FeedForward(request).value().output()),
                                block.Expected(request)),
                  1e-4)
            << request.block() << ", " << rows << " rows, " << shards << " shards";
      }
    }
  }
}

TEST_P(FeedForwardTest, ConcurrentCallersAreMergedAndKeepTheirBits) {
  constexpr int kCallers = 96;
  const ServerProcess server = rig_.Start(WriteBlocks(4, {"--lanes", "1"}));
  Client alone(server.options());
  std::vector<std::pair<v1::FeedForwardRequest, std::string>> calls(kCallers);
  for (int i = 0; i < kCallers; ++i) {
    // Only calls of one kind share a pass, and they come in any order.
    constexpr int kKinds = 12;
    calls[i].first = i < kKinds ? blocks_[i % 4].Request(1 + i % 3) : calls[i - kKinds].first;
    v1::Tensor& input = *calls[i].first.mutable_input();
    input = MakeTensor(Random(i).Normal(input.shape(0) * input.shape(1)), input.shape(0),
                       input.dtype());
    if (i % 10 == 0)
      calls[i].first.mutable_input()->mutable_data()->replace(0, 4, 4, '\xff');  // NaN
    calls[i].second = alone.FeedForward(calls[i].first).value().output().data();
  }

  rig_.Set("hold-lanes");
  Client other(server.options());
  other.FeedForward(calls[0].first, {}, [](const auto&) {});
  ASSERT_TRUE(Reaches(server, "qlinear_lanes_in_use", 1));
  std::vector<std::jthread> callers(kCallers);
  for (int i = 0; i < kCallers; ++i) {
    callers[i] = std::jthread([&, i] {
      const auto response = (i % 2 == 0 ? alone : other).FeedForward(calls[i].first);
      EXPECT_TRUE(response.ok() && response->output().data() == calls[i].second) << i;
    });
  }
  EXPECT_TRUE(Reaches(server, "qlinear_queued_calls", kCallers));
  rig_.Clear("hold-lanes");
  callers.clear();
  EXPECT_EQ(server.Metric("qlinear_batch_calls_sum"), 2 * kCallers + 1);
  EXPECT_LT(server.Metric("qlinear_batch_calls_count"), 2 * kCallers - 10);
}

// A GPU's server launches most of these before they come.
TEST_P(FeedForwardTest, CallsInAndOutOfOrderKeepTheirBits) {
  const ServerProcess server(WriteBlocks(6));
  Client client(server.options());
  std::vector<std::pair<v1::FeedForwardRequest, std::string>> calls;
  for (RandomBlock& block : blocks_) {
    v1::FeedForwardRequest request = block.Request(1 + std::ssize(calls) % 4);
    std::string y = client.FeedForward(request).value().output().data();
    calls.emplace_back(std::move(request), std::move(y));
  }
  for (size_t first = 0; first < calls.size(); ++first) {
    for (size_t turn = 1; turn <= (on_gpu() ? 3000 : 100); ++turn) {
      if (turn % 700 == 0) std::this_thread::sleep_for(3ms);
      const auto& [request, y] = calls[(first + (turn % 97 == 0 ? 1 : 0)) % calls.size()];
      ASSERT_TRUE(client.FeedForward(request).value().output().data() == y) << first << ' ' << turn;
    }
  }
  for (const char* outcome : {"used", "wrong"})
    EXPECT_EQ(server.Metric("qlinear_early_launches_total", outcome) > 0, on_gpu()) << outcome;
}

TEST_P(FeedForwardTest, TheIntermediateMayPassTheRangeOfF16) {
  const TempDir folder;
  CheckpointWriter writer;
  for (const auto& [leaf, weight] :
       {std::pair("gate_proj", 64.0F), {"up_proj", 64.0F}, {"down_proj", 0x1p-14F}}) {
    writer.AddDense(fmt::format("mlp.{}", leaf),
                    QuantizedMatrix::Dense(1, 1, FloatArray::From({&weight, 1}, FloatType::kF16)));
  }
  const ServerProcess server({"--device", GetParam(), "--model", writer.Save(folder.path(), "{}")});
  v1::FeedForwardRequest request;
  request.set_block("mlp");
  *request.mutable_input() = MakeTensor(std::array{64.0F}, 1, v1::DATA_TYPE_F16);
  Client client(server.options());
  EXPECT_THAT(client.FeedForward(request),
              FailsWith(Code::kInvalidArgument, "expected an activation"));
  request.set_activation(v1::ACTIVATION_RELU);
  EXPECT_THAT(Exact(client.FeedForward(request).value().output()), ElementsAre(1024));
  request.mutable_clamp()->set_kind(v1::CLAMP_KIND_BEFORE_ACTIVATION);
  EXPECT_THAT(client.FeedForward(request), FailsWith(Code::kInvalidArgument, "a positive limit"));
}

TEST(RoutingTest, BadRoutingIsRefused) {
  const ServerProcess server({"--model", ModelOf("awq_moe_mixtral")});
  Client client(server.options());
  const v1::BlockInfo block = client.ListLayers().value().blocks(0);
  EXPECT_EQ(block.experts(), 4);
  const auto route = [&](const std::vector<int32_t>& ids, size_t weights) {
    v1::FeedForwardRequest request;
    request.set_block(block.name());
    *request.mutable_input() = RandomTensor(2, block.in_features());
    request.mutable_expert_ids()->Add(ids.begin(), ids.end());
    request.mutable_expert_weights()->resize(static_cast<int>(weights), 1);
    return client.FeedForward(request);
  };
  EXPECT_THAT(route({0, 4}, 2), FailsWith(Code::kInvalidArgument, "0 to 3, found 4"));
  EXPECT_THAT(route({-2, 0}, 2), FailsWith(Code::kInvalidArgument, "found -2"));
  EXPECT_THAT(Exact(route({-1, -1}, 2).value().output()), testing::Each(0));
  EXPECT_THAT(route({}, 0), FailsWith(Code::kInvalidArgument, "found 0 and 0"));
  EXPECT_THAT(route({0, 1, 2}, 3), FailsWith(Code::kInvalidArgument, "each of 2 rows"));
  EXPECT_THAT(route({0, 1}, 4), FailsWith(Code::kInvalidArgument, "found 2 and 4"));
  EXPECT_THAT(route(std::vector(130, 0), 130), FailsWith(Code::kResourceExhausted, "64 experts"));

  // Both rows choose one expert twice, and it is read once.
  ASSERT_THAT(route({3, 3, 3, 3}, 4), IsOk());
  const v1::ListLayersResponse listing = client.ListLayers().value();
  double expert_bytes = 0;
  for (const v1::LayerInfo& layer : listing.layers()) {
    if (layer.name().starts_with(block.name() + ".3."))
      expert_bytes += static_cast<double>(layer.bytes());
  }
  EXPECT_EQ(server.Metric("qlinear_weight_read_bytes_total"), expert_bytes);
}

}  // namespace
}  // namespace qlinear::test
