#include "client/cli/load_generator.h"

#include <algorithm>
#include <latch>
#include <numeric>
#include <thread>

#include "base/mutex.h"

namespace qlinear {
namespace {

// One client and its share of the calls.
class Driver {
 public:
  Driver(const LoadPlan& plan, int index, Time start)
      : plan_(plan),
        in_flight_((plan.concurrency + plan.connections - 1 - index) / plan.connections),
        next_(plan.calls.size() * index / plan.connections),
        start_(start),
        idle_(in_flight_),
        client_(plan.client) {}

  LoadResult Run() {
    if (in_flight_ == 1) {
      while (Clock::now() < start_ + plan_.duration) CallAndWait();
    } else {
      for (int i = 0; i < in_flight_; ++i) CallAgain();
      idle_.wait();
    }
    return std::move(result_);
  }

 private:
  const v1::Call& NextCall() { return plan_.calls[next_++ % plan_.calls.size()]; }

  void CallAndWait() {
    const v1::Call& call = NextCall();
    const Time began = Clock::now();
    Record(began, CallOnce(client_, call));
  }

  void CallAgain() {
    const Time began = Clock::now();
    if (began >= start_ + plan_.duration) return idle_.count_down();
    const auto done = [this, began](const auto& response) {
      Record(began, response.status());
      CallAgain();
    };
    const v1::Call& call = NextCall();
    call.has_gemv() ? client_.Gemv(call.gemv(), {}, done)
                    : client_.FeedForward(call.feed_forward(), {}, done);
  }

  // Counts the calls that end within the measured time. One that spans all of it is timed too.
  void Record(Time began, const absl::Status& status) {
    const Time now = Clock::now();
    if (now < start_ || (now > start_ + plan_.duration && began >= start_)) return;
    if (status.ok()) {
      if (now <= start_ + plan_.duration) ++result_.in_time;
      result_.microseconds.push_back(std::chrono::duration<float, std::micro>(now - began).count());
    } else {
      ++result_.failures;
      result_.first_failure.Update(status);
    }
  }

  const LoadPlan& plan_;
  const int in_flight_;
  std::atomic<size_t> next_;
  const Time start_;
  std::latch idle_;
  LoadResult result_;
  Client client_;
};

v1::Tensor RandomInput(int64_t columns, const CallShape& shape, std::mt19937& random) {
  std::vector<float> values(shape.rows * columns);
  std::normal_distribution<float> normal;
  for (float& value : values) value = normal(random);
  return MakeTensor(values, shape.rows, shape.dtype);
}

}  // namespace

double LoadResult::Percentile(double percent) const {
  if (microseconds.empty()) return 0;
  return microseconds[std::lround(percent / 100 * static_cast<double>(microseconds.size() - 1))];
}

absl::Status CallOnce(Client& client, const v1::Call& call) {
  return call.has_gemv() ? client.Gemv(call.gemv()).status()
                         : client.FeedForward(call.feed_forward()).status();
}

LoadResult RunLoad(const LoadPlan& plan) {
  LoadResult total{.seconds = InSeconds(plan.duration)};
  Mutex mutex;
  const Time start = Clock::now() + plan.warm_up;
  std::vector<std::jthread> threads(std::min(plan.connections, plan.concurrency));
  for (int i = 0; i < std::ssize(threads); ++i) {
    threads[i] = std::jthread([&, i] {
      const LoadResult part = Driver(plan, i, start).Run();
      const Lock lock(mutex);
      total.microseconds.insert(total.microseconds.end(), part.microseconds.begin(),
                                part.microseconds.end());
      total.in_time += part.in_time;
      total.failures += part.failures;
      total.first_failure.Update(part.first_failure);
    });
  }
  threads.clear();
  std::ranges::sort(total.microseconds);
  return total;
}

v1::Call RandomCall(const v1::LayerInfo& layer, const CallShape& shape, std::mt19937& random) {
  v1::Call call;
  v1::GemvRequest& request = *call.mutable_gemv();
  request.set_model(shape.model);
  request.add_layers(layer.name());
  *request.mutable_input() = RandomInput(layer.in_features(), shape, random);
  return call;
}

v1::Call RandomCall(const v1::BlockInfo& block, const CallShape& shape, std::mt19937& random) {
  v1::Call call;
  v1::FeedForwardRequest& request = *call.mutable_feed_forward();
  request.set_model(shape.model);
  request.set_block(block.name());
  *request.mutable_input() = RandomInput(block.in_features(), shape, random);
  if (block.activation().empty()) request.set_activation(v1::ACTIVATION_SILU);
  std::vector<int32_t> experts(block.experts());
  std::iota(experts.begin(), experts.end(), 0);
  const int top_k = std::min(shape.top_k > 0 ? shape.top_k : 8, block.experts());
  for (int64_t row = 0; row < shape.rows; ++row) {
    std::ranges::shuffle(experts, random);
    for (int i = 0; i < top_k; ++i) {
      request.add_expert_ids(experts[i]);
      request.add_expert_weights(1 / static_cast<float>(top_k));
    }
  }
  return call;
}

}  // namespace qlinear
