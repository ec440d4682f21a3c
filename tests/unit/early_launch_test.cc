// Whatever is guessed, and whenever the call comes, its result has the same bits.
#include <map>
#include <thread>

#include "proto/messages.h"
#include "qlinear/tensor.h"
#include "server/engine/engine.h"
#include "server/model/loader.h"
#include "server/ops/ops.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/random.h"
#include "tests/support/rigged_backend.h"
#include "tests/support/testing.h"

namespace qlinear::test {
namespace {

using namespace std::chrono_literals;
using enum EarlyOutcome;

constexpr int kFeatures = 256;
constexpr int kExperts = 24;
constexpr int kTopK = 8;

class AnyCall final : public Call {
 public:
  AnyCall(Share& caller, ModelHandle handle, const v1::Call& request) {
    model = std::move(handle);
    share = &caller;
    const std::span x = AsBytes(InputOf(request).data());
    v1::Result result;
    request.has_gemv()
        ? PrepareGemv(request.gemv(), x, *this, *result.mutable_gemv())
        : PrepareFeedForward(request.feed_forward(), x, *this, *result.mutable_feed_forward());
    y.resize(rows * operation.reply_bytes());
    auto* next = reinterpret_cast<uint8_t*>(y.data());
    for (size_t i = 0; i < operation.out_features.size();
         next += rows * operation.output_bytes(i++))
      outputs.push_back(next);
  }

  bool Cancelled() const override { return false; }
  void Finish(absl::Status why) override {
    status = std::move(why);
    finished = true;
  }

  std::string y;
  absl::Status status;
  std::atomic<bool> finished = false;
};

class EarlyLaunchTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    backend_.emplace(NewBackend(), RiggedBackend::Rig{.launches_early = true});
    CheckpointWriter writer;
    const auto matrix = [&](MatrixSpec spec) {
      spec.rows = spec.columns = kFeatures;
      spec.bias = true;
      return random_.Matrix(spec);
    };
    writer.AddGptq("attention.q", matrix({.group_columns = 64, .act_order = true}));
    writer.AddDense("attention.k", matrix({.element = Element::kF32}));
    for (const char* leaf : {"gate_proj", "up_proj", "down_proj"}) {
      writer.AddGptq(fmt::format("plain.mlp.{}", leaf), matrix({.group_columns = 64}));
      for (int i = 0; i < kExperts; ++i)
        writer.AddGptq(fmt::format("moe.experts.{}.{}", i, leaf), matrix({.group_columns = 64}));
      // No launch for the others fits this one.
      writer.AddDense(fmt::format("moe.experts.{}.{}", 2 * kExperts, leaf),
                      matrix({.element = Element::kBF16}));
      for (int i = kExperts; i < 2 * kExperts; ++i)
        writer.Repeat(fmt::format("moe.experts.0.{}", leaf),
                      fmt::format("moe.experts.{}.{}", i, leaf));
    }
    model_ = LoadModel({.path = writer.Save(folder_.path(), GptqConfig(4, 64))}, *backend_);
    on_arrival_.emplace(*backend_,
                        EngineOptions{.lanes = 1, .bulk_lanes = 1, .early_patience = {}});
    Start(1h);
  }

  void Start(Duration patience) {
    engine_.emplace(*backend_, EngineOptions{.lanes = 3,
                                             .bulk_lanes = 1,
                                             .early_patience = patience,
                                             .on_early_launch = [this](EarlyOutcome outcome) {
                                               ++outcomes_[outcome];
                                             }});
    outcomes_.clear();
  }

  // By `step`, one of the three calls of a layer. The input and the experts are new each time.
  v1::Call Request(int step, int rows = 1, v1::DataType type = v1::DATA_TYPE_F32) {
    v1::Call call;
    if (step % 3 == 0) {
      call.mutable_gemv()->add_layers("attention.q");
      call.mutable_gemv()->add_layers("attention.k");
    } else {
      call.mutable_feed_forward()->set_block(step % 3 == 1 ? "plain.mlp" : "moe.experts");
    }
    for (int i = 0; step % 3 == 2 && i < rows * kTopK; ++i) {
      const int apart = kExperts / kTopK;
      const int expert = i % kTopK * apart + random_.Between(0, apart - 1);
      call.mutable_feed_forward()->add_expert_ids(random_.Between(0, 9) == 0 ? -1 : expert);
      call.mutable_feed_forward()->add_expert_weights(random_.Normal(1)[0]);
    }
    MutableInputOf(call) = MakeTensor(random_.Normal(int64_t{rows} * kFeatures), rows, type);
    return call;
  }

  std::string Run(Engine& engine, const v1::Call& request) {
    AnyCall call(caller_, model_, request);
    engine.Submit(std::array<Call*, 1>{&call}, /*will_poll=*/true);
    while (!call.finished) engine.Poll();
    EXPECT_THAT(call.status, IsOk());
    return call.y;
  }

  // It comes after so many turns of the event loop, which make one launch each, and the pause.
  void Send(v1::Call request, int turns = 8, Duration pause = {}) {
    for (int i = 0; i < turns; ++i) engine_->Poll();
    std::this_thread::sleep_for(pause);
    std::string y = Run(*engine_, request);
    sent_.emplace_back(std::move(request), std::move(y));
  }

  // Only now, because waiting kernels would hold these up.
  void TearDown() override {
    engine_.reset();
    for (size_t i = 0; i < sent_.size(); ++i)
      ASSERT_TRUE(Run(*on_arrival_, sent_[i].first) == sent_[i].second) << "call " << i;
  }

  // Until the next call of that step is guessed.
  void Teach(int step) {
    Start(1h);
    for (int i = 0; i < 4; ++i) Send(Request(step));
    outcomes_.clear();
  }

  Random random_{1};
  TempDir folder_;
  std::optional<RiggedBackend> backend_;
  ModelHandle model_;
  Share caller_;
  std::map<EarlyOutcome, int> outcomes_;
  std::vector<std::pair<v1::Call, std::string>> sent_;
  std::optional<Engine> on_arrival_;
  std::optional<Engine> engine_;
};
QLINEAR_ON_EACH_DEVICE(EarlyLaunchTest);

TEST_P(EarlyLaunchTest, CallsInAFixedOrderAreGuessed) {
  for (const int rows : {1, 3, 4}) {
    for (const v1::DataType type : {v1::DATA_TYPE_F16, v1::DATA_TYPE_F32, v1::DATA_TYPE_F8_E4M3}) {
      Start(1h);
      for (int step = 0; step < 18; ++step) Send(Request(step, rows, type), random_.Between(1, 9));
      EXPECT_GT(outcomes_[kUsed], 0);
      EXPECT_EQ(outcomes_[kWrong], 0);
    }
  }
}

TEST_P(EarlyLaunchTest, NoInputPassesForUnwritten) {
  for (int step = 0; step < 30; ++step) {
    v1::Call request = Request(step, 2, v1::DATA_TYPE_F16);
    MutableInputOf(request).mutable_data()->replace(0, 64, 64, '\xff');
    Send(request);
  }
  EXPECT_GT(outcomes_[kUsed], 0);
}

TEST_P(EarlyLaunchTest, AWrongGuessIsCalledOff) {
  for (int step = 0; step < 3; ++step) {
    for (int turns = 1; turns < 9; ++turns) {
      Teach(step);
      Send(turns % 2 == 0 ? Request(step + 1) : Request(step, 2), turns);
      EXPECT_EQ(outcomes_[kWrong], 1);
      for (int i = 0; i < 3; ++i) Send(Request(step + i));
    }
  }
}

TEST_P(EarlyLaunchTest, ExpertsThatDoNotFitTheLaunchTakeTheUsualWay) {
  for (const int expert : {2 * kExperts, 0, -1}) {
    Teach(2);
    v1::Call request = Request(2);
    std::ranges::fill(*request.mutable_feed_forward()->mutable_expert_ids(), expert);
    Send(request);
    if (on_gpu()) {
      EXPECT_EQ(outcomes_[kWrong], 1);
    }
  }
}

TEST_P(EarlyLaunchTest, ACallForWhichTheKernelsGaveUpRunsAgain) {
  for (int step = 0; step < 3; ++step) {
    Teach(step);
    Send(Request(step), 8, 50ms);
    EXPECT_EQ(outcomes_[kExpired], 1);
    for (int i = 0; i < 12; ++i) Send(Request(step));
  }
}

TEST_P(EarlyLaunchTest, AnIdleEngineLetsGoOfTheDeviceAndTheModel) {
  Start(1s);
  for (int i = 0; i < 4; ++i) Send(Request(0));
  while (engine_->needs_polling()) engine_->Poll();
  EXPECT_EQ(outcomes_[kExpired], 1);
  EXPECT_EQ(engine_->lanes_in_use(), 0);
  EXPECT_EQ(model_.use_count(), 1);
}

TEST_P(EarlyLaunchTest, GuessesThatKeepFailingBecomeRare) {
  for (int i = 0; i < 400; ++i) Send(Request(0, random_.Between(0, 7) == 0 ? 2 : 1));
  EXPECT_GT(outcomes_[kWrong] + outcomes_[kExpired], 0);
  EXPECT_LT(outcomes_[kWrong], 10);
}

TEST_P(EarlyLaunchTest, ASecondThreadMayPoll) {
  Start(1h);
  const std::jthread helper([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      engine_->Poll();
      std::this_thread::yield();
    }
  });
  for (int step = 0; step < 200; ++step) Send(Request(step + step / 50), step % 4);
}

}  // namespace
}  // namespace qlinear::test
