// Queueing, merging and failure, on lanes that the test can hold up.
#include "server/engine/engine.h"
#include "base/mutex.h"

#include <future>
#include <list>
#include <thread>

#include "proto/messages.h"
#include "proto/shared_memory.h"
#include "server/model/loader.h"
#include "server/ops/ops.h"
#include "tests/support/files.h"
#include "tests/support/random.h"
#include "tests/support/rigged_backend.h"
#include "tests/support/testing.h"

namespace qlinear::test {
namespace {

using namespace std::chrono_literals;

// A Gemv in F32.
class TestCall final : public Call {
 public:
  TestCall(Share& caller, ModelHandle handle, const std::string& projection, int row_count,
           int seed) {
    model = std::move(handle);
    share = &caller;
    x = Random(seed).Normal(int64_t{row_count} * 256);
    v1::GemvRequest request;
    request.add_layers("model.layers.0.mlp." + projection);
    Describe(*request.mutable_input(), FloatType::kF32, row_count, 256);
    v1::GemvResponse response;
    PrepareGemv(request, {reinterpret_cast<const uint8_t*>(x.data()), 4 * x.size()}, *this,
                response);
    y.resize(rows * operation.reply_bytes());
    outputs = {reinterpret_cast<uint8_t*>(y.data())};
  }

  bool Cancelled() const override { return cancelled; }
  void Finish(absl::Status status) override {
    std::exchange(promise_, {}).set_value(std::move(status));
  }
  bool finished() const { return future_.wait_for(0s) == std::future_status::ready; }
  const absl::Status& status() const { return future_.get(); }

  std::vector<float> x;
  std::string y;
  std::atomic<bool> cancelled = false;

 private:
  std::promise<absl::Status> promise_;
  std::shared_future<absl::Status> future_ = promise_.get_future();
};

class EngineTest : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    const auto throw_once = [this](Lane&) {
      ++launches_;
      if (const Code code = next_failure_.exchange(Code::kOk); code != Code::kOk)
        Fail(code, "rigged");
    };
    backend_.emplace(NewBackend(), RiggedBackend::Rig{.before_run = throw_once,
                                                      .may_finish = [this] { return !held_; }});
    model_ = LoadModel({.path = ModelOf("gptq_4bit_gated_mlp")}, *backend_);
    Start({.lanes = 1});
  }

  void Start(EngineOptions options) {
    options.on_pass = [this](const PassReport& pass) {
      const Lock lock(mutex_);
      rows_per_pass_.push_back(pass.rows);
    };
    options.on_fault = [this](const absl::Status&) { ++faults_; };
    engine_.emplace(*backend_, options);
  }

  TestCall& New(int rows = 1, int seed = 0, const std::string& projection = "up_proj") {
    return calls_.emplace_back(caller_, model_, projection, rows, seed);
  }

  TestCall& NewOfOther(int rows = 1) {
    return calls_.emplace_back(other_caller_, model_, "gate_proj", rows, 0);
  }

  TestCall& Submit(TestCall& call, bool will_poll = false) {
    engine_->Submit(std::array<Call*, 1>{&call}, will_poll);
    return call;
  }

  std::string Alone(int rows, int seed) {
    const TestCall& call = Submit(New(rows, seed));
    EXPECT_THAT(call, IsOk());
    return call.y;
  }

  void ReleaseAndWait() {
    held_ = false;
    for (const TestCall& call : calls_) std::ignore = call.status();
  }

  std::atomic<bool> held_ = false;
  std::atomic<Code> next_failure_ = Code::kOk;
  std::atomic<int> launches_ = 0;
  std::atomic<int> faults_ = 0;
  Mutex mutex_;
  std::vector<int> rows_per_pass_;
  std::optional<RiggedBackend> backend_;
  ModelHandle model_;
  Share caller_;
  Share other_caller_;
  std::list<TestCall> calls_;
  std::optional<Engine> engine_;
};
QLINEAR_ON_EACH_DEVICE(EngineTest);

TEST_P(EngineTest, ACallTakesAFreeLaneAtOnce) {
  Start({.lanes = 3});
  held_ = true;
  for (int i = 0; i < 4; ++i) Submit(New());
  EXPECT_EQ(engine_->lanes_in_use(), 3);
  EXPECT_EQ(engine_->queued_calls(), 1);
  ReleaseAndWait();
  EXPECT_THAT(rows_per_pass_, ElementsAre(1, 1, 1, 1));
}

TEST_P(EngineTest, QueuedCallsShareALaunchAndPasses) {
  held_ = true;
  Submit(New());
  for (int i = 0; i < 6; ++i) {
    Submit(New(3));
    Submit(New(1, 0, "gate_proj"));
  }
  ReleaseAndWait();
  EXPECT_EQ(rows_per_pass_, on_gpu() ? std::vector({1, 18, 6}) : std::vector({1, 15, 6, 3}));
  EXPECT_LE(launches_, on_gpu() ? 2 : 3);  // The CPU shares only what is over at once.
}

TEST_P(EngineTest, CallsThatComeTogetherShareAFreeLane) {
  Start({.lanes = 3, .max_queued_calls = 1});
  engine_->Submit(std::array<Call*, 3>{&New(), &New(2), &New()}, /*will_poll=*/false);
  ReleaseAndWait();
  EXPECT_THAT(rows_per_pass_, ElementsAre(4));
}

TEST_P(EngineTest, ANeighboursTroubleChangesNoBit) {
  held_ = true;
  Submit(New());
  TestCall& poisoned = New();
  TestCall& overflowing = New();
  TestCall& expired = New();
  poisoned.x[0] = NAN;
  std::ranges::fill(overflowing.x, 3e38F);
  expired.deadline = Clock::now() + 20ms;
  for (TestCall* call : {&poisoned, &overflowing, &expired}) Submit(*call);
  TestCall& cancelled = Submit(New());
  const TestCall& innocent = Submit(New(2, 7));
  cancelled.cancelled = true;
  std::this_thread::sleep_until(expired.deadline);
  ReleaseAndWait();

  EXPECT_THAT(rows_per_pass_, ElementsAre(1, 4));
  EXPECT_THAT(poisoned, IsOk());
  EXPECT_THAT(overflowing, FailsWith(Code::kOutOfRange, "too large for F32"));
  EXPECT_THAT(expired, FailsWith(Code::kDeadlineExceeded, ""));
  EXPECT_THAT(cancelled, FailsWith(Code::kCancelled, ""));
  EXPECT_TRUE(innocent.y == Alone(2, 7));
}

TEST_P(EngineTest, LongCallsLeaveTheDecodeLanesFree) {
  held_ = true;
  for (int i = 0; i < 5; ++i) Submit(New(100));
  const TestCall& decode = Submit(New(), /*will_poll=*/true);
  held_ = false;
  const Time submitted = Clock::now();
  while (!decode.finished()) engine_->Poll();
  ReleaseAndWait();
  EXPECT_LT(decode.started, submitted);
}

TEST_P(EngineTest, ALongCallInPiecesHasTheSameBits) {
  const std::string whole = Alone(300, 1);
  Start({.bulk_lane_bytes = 256 * kKiB});
  EXPECT_TRUE(Alone(300, 1) == whole);
  EXPECT_GT(rows_per_pass_.size(), 3);
}

TEST_P(EngineTest, AFullQueueRefusesAtOnce) {
  Start({.lanes = 1, .max_queued_calls = 2});
  held_ = true;
  for (int i = 0; i < 3; ++i) Submit(New());
  EXPECT_THAT(Submit(New()), FailsWith(Code::kResourceExhausted, "2 calls"));
  ReleaseAndWait();
}

TEST_P(EngineTest, AFullQueueRefusesTheCallerThatFillsIt) {
  for (const int rows : {16, 100}) {
    Start({.lanes = 1, .bulk_lanes = 1, .max_queued_calls = 20});
    held_ = true;
    Submit(New(rows));
    while (engine_->lanes_in_use() == 0) std::this_thread::yield();
    for (int i = 0; i < 18; ++i) Submit(New(rows));
    const TestCall& served_last = Submit(New(rows));
    const TestCall& newest = Submit(New(rows));
    const TestCall& polite = Submit(NewOfOther(rows));
    EXPECT_THAT(newest, FailsWith(Code::kResourceExhausted, "20 calls"));
    ReleaseAndWait();
    EXPECT_THAT(polite, IsOk());
    EXPECT_LT(polite.started, served_last.started);
  }
}

TEST_P(EngineTest, ACallerWithOneCallFindsAnExpressLane) {
  Start({.lanes = 4});
  held_ = true;
  engine_->Submit(std::array<Call*, 2>{&New(), &New()}, /*will_poll=*/false);
  for (int i = 0; i < 9; ++i) Submit(New());
  EXPECT_EQ(engine_->lanes_in_use(), 3);
  Submit(NewOfOther());
  EXPECT_EQ(engine_->lanes_in_use(), 4);
  ReleaseAndWait();
}

TEST_P(EngineTest, APinnedCallHasTheSameBitsInPlace) {
  for (const int rows : {1, 300}) {
    for (const int misalignment : {0, 4}) {
      Start({.bulk_lane_bytes = 256 * kKiB});
      const shm::Mapping memory(shm::NewMemory());
      const std::shared_ptr<void> pin = backend_->Pin(memory.all().first(4 * kMiB));
      ASSERT_NE(pin, nullptr);
      TestCall& call = New(rows, 5);
      uint8_t* x = &memory.all()[kMiB - 512 + misalignment];
      uint8_t* y = &memory.all()[2 * kMiB - 512];
      std::memcpy(x, call.input, 4 * call.x.size());
      call.input = x;
      call.outputs = {y};
      call.is_pinned = true;
      ASSERT_THAT(Submit(call), IsOk());
      EXPECT_TRUE(std::string(y, y + call.y.size()) == Alone(rows, 5));
    }
  }
}

TEST_P(EngineTest, RunningOutOfMemoryFailsOneCall) {
  next_failure_ = Code::kResourceExhausted;
  EXPECT_THAT(Submit(New()), FailsWith(Code::kResourceExhausted, "rigged"));
  EXPECT_THAT(Submit(New()), IsOk());
  EXPECT_EQ(faults_, 0);
}

TEST_P(EngineTest, AFaultFailsEveryCall) {
  next_failure_ = Code::kUnavailable;
  for (const int rows : {1, 1, 100})
    EXPECT_THAT(Submit(New(rows)), FailsWith(Code::kUnavailable, ""));
  EXPECT_EQ(faults_, 1);
}

TEST_P(EngineTest, AHungLaneIsAFault) {
  Start({.lanes = 1, .hang_timeout = 50ms});
  held_ = true;
  const TestCall& running = Submit(New());
  const TestCall& queued = Submit(New());
  EXPECT_THAT(running, FailsWith(Code::kUnavailable, "hung"));
  EXPECT_THAT(queued, FailsWith(Code::kUnavailable, ""));
  EXPECT_EQ(faults_, 1);
}

TEST_P(EngineTest, ManyPollingThreadsEachGetTheirOwnResults) {
  constexpr int kThreads = 6;
  const auto rows_of = [](int thread) { return thread == 0 ? 20 : thread; };
  Start({.lanes = 2});
  std::vector<std::string> expected(kThreads);
  for (int i = 0; i < kThreads; ++i) expected[i] = Alone(rows_of(i), i);
  std::vector<std::jthread> threads(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    threads[i] = std::jthread([&, i] {
      for (int round = 0; round < 150; ++round) {
        TestCall call(i % 2 == 0 ? caller_ : other_caller_, model_, "up_proj", rows_of(i), i);
        Submit(call, /*will_poll=*/round % 3 != 0);
        while (!call.finished() || engine_->needs_polling()) {
          if (!engine_->Poll()) std::this_thread::yield();
        }
        ASSERT_TRUE(call.status().ok() && call.y == expected[i]);
      }
    });
  }
}

}  // namespace
}  // namespace qlinear::test
