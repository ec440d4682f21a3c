#include "qlinear/client.h"

#include <future>
#include <utility>

#include "base/error.h"
#include "client/cpp/compute.h"
#include "client/cpp/queries.h"

namespace qlinear {
namespace {

constexpr Duration kWaitingInterval = std::chrono::milliseconds(50);

// Lends a request to a call, which saves copying its input.
class BorrowedCall {
 public:
  explicit BorrowedCall(const v1::GemvRequest& request) {
    call_.unsafe_arena_set_allocated_gemv(const_cast<v1::GemvRequest*>(&request));
  }
  explicit BorrowedCall(const v1::FeedForwardRequest& request) {
    call_.unsafe_arena_set_allocated_feed_forward(const_cast<v1::FeedForwardRequest*>(&request));
  }
  ~BorrowedCall() {
    std::ignore = call_.unsafe_arena_release_gemv();
    std::ignore = call_.unsafe_arena_release_feed_forward();
  }

  v1::Call& get() { return call_; }

 private:
  v1::Call call_;
};

template <typename Response>
absl::StatusOr<Response> Unpack(v1::Result& result) {
  if (result.code() != 0)
    return absl::Status(static_cast<absl::StatusCode>(result.code()), result.message());
  if constexpr (std::is_same_v<Response, v1::GemvResponse>) {
    return std::move(*result.mutable_gemv());
  } else {
    return std::move(*result.mutable_feed_forward());
  }
}

// The caller's side of a blocking call. Whatever `while_waiting` throws is held back until the call
// has ended, because that still uses the caller's stack.
class Waiter {
 public:
  Waiter(const CallOptions& options, Time deadline)
      : while_waiting_(options.while_waiting), limit_{deadline, options.stop} {
    if (!while_waiting_) return;
    interrupt_ = std::stop_source();
    limit_.stop = interrupt_.get_token();
    forward_.emplace(options.stop, [this] { interrupt_.request_stop(); });
  }

  const Limit& limit() const { return limit_; }

  // `has_ended` waits until the time that it is given, at most.
  void Until(const std::function<bool(Time)>& has_ended) {
    std::exception_ptr thrown;
    while (!has_ended(Clock::now() + kWaitingInterval)) {
      try {
        if (while_waiting_ && !thrown) while_waiting_();
      } catch (...) {
        thrown = std::current_exception();
        interrupt_.request_stop();
      }
    }
    if (thrown) std::rethrow_exception(thrown);
  }

 private:
  const std::function<void()>& while_waiting_;
  Limit limit_;
  std::stop_source interrupt_{std::nostopstate};
  std::optional<std::stop_callback<std::function<void()>>> forward_;
};

}  // namespace

class Client::Impl {
 public:
  explicit Impl(ClientOptions options) : options_(std::move(options)) {
    for (const std::string& shard : options_.shards) shards_.emplace_back(options_, shard);
    if (shards_.empty()) shards_.emplace_back(options_, options_.address);
  }

  template <typename Response, typename Request>
  absl::StatusOr<Response> Call(const Request& request, const CallOptions& options) {
    Pump::Event finished;
    absl::StatusOr<Response> response;
    BorrowedCall call(request);
    call.get().set_alone(true);  // Unless the dispatcher knows of other calls.
    Waiter waiter(options, DeadlineOf(options));
    compute_.Start({std::shared_ptr<void>(), &call.get()}, waiter.limit(), [&](v1::Result& result) {
      response = Unpack<Response>(result);
      compute_.pump().Set(finished);
    });
    waiter.Until([&](Time until) { return compute_.pump().Wait(finished, until); });
    return response;
  }

  template <typename Response, typename Request>
  void Call(const Request& request, const CallOptions& options, Callback<Response> done) {
    compute_.pump().Hold();
    compute_.Start(
        std::make_shared<v1::Call>(BorrowedCall(request).get()),
        {DeadlineOf(options), options.stop},
        [this, done = std::move(done)](v1::Result& result) mutable {
          Deliver([done = std::move(done), response = Unpack<Response>(result)]() mutable {
            done(std::move(response));
          });
        });
  }

  // On another thread, because gRPC's blocking calls cannot be interrupted on their own.
  template <typename Query>
  auto Ask(const CallOptions& options, Query query) {
    Waiter waiter(options, DeadlineOf(options));
    Queries queries(options_, shards_, versions_, waiter.limit());
    auto answer = std::async(std::launch::async, [&] {
      CheckToken(options_);
      return query(queries);
    });
    waiter.Until([&](Time until) { return answer.wait_until(until) == std::future_status::ready; });
    absl::StatusOr<decltype(answer.get())> result;
    if (absl::Status status = Catch([&] { result = answer.get(); }); !status.ok())
      result = std::move(status);
    return result;
  }

 private:
  Time DeadlineOf(const CallOptions& options) const {
    const Duration timeout = options.timeout.value_or(options_.timeout);
    return Clock::now() + std::min<Duration>(timeout, std::chrono::days(365));
  }

  // One at a time: a callback that waits for a call drives the pump, and would run the next one.
  void Deliver(std::function<void()> callback) {
    due_.push_back(std::move(callback));
    if (due_.size() > 1) return;
    for (; !due_.empty(); due_.pop_front()) {
      std::exchange(due_.front(), nullptr)();
      compute_.pump().Release();
    }
  }

  const ClientOptions options_;
  std::deque<Replicas> shards_;
  Versions versions_{options_, shards_};
  std::deque<std::function<void()>> due_;  // Only the pump's leader uses it.
  Compute compute_{options_, shards_, versions_};
};

Client::Client(ClientOptions options) {
  AvoidEventEngine();  // Before any member starts gRPC.
  impl_ = std::make_unique<Impl>(std::move(options));
}

Client::~Client() = default;

absl::StatusOr<v1::GemvResponse> Client::Gemv(const v1::GemvRequest& request,
                                              const CallOptions& options) {
  return impl_->Call<v1::GemvResponse>(request, options);
}

absl::StatusOr<v1::FeedForwardResponse> Client::FeedForward(const v1::FeedForwardRequest& request,
                                                            const CallOptions& options) {
  return impl_->Call<v1::FeedForwardResponse>(request, options);
}

void Client::Gemv(const v1::GemvRequest& request, const CallOptions& options,
                  Callback<v1::GemvResponse> done) {
  impl_->Call(request, options, std::move(done));
}

void Client::FeedForward(const v1::FeedForwardRequest& request, const CallOptions& options,
                         Callback<v1::FeedForwardResponse> done) {
  impl_->Call(request, options, std::move(done));
}

absl::StatusOr<v1::Tensor> Client::Dequantize(const v1::DequantizeRequest& request,
                                              const CallOptions& options) {
  return impl_->Ask(options, [&](Queries& queries) { return queries.Dequantize(request); });
}

absl::StatusOr<v1::ListLayersResponse> Client::ListLayers(const std::string& model,
                                                          const CallOptions& options) {
  v1::ListLayersRequest request;
  request.set_model(model);
  return impl_->Ask(options, [&](Queries& queries) { return queries.ListLayers(request); });
}

absl::StatusOr<v1::ModelInfo> Client::LoadModel(const v1::LoadModelRequest& request,
                                                const CallOptions& options) {
  return impl_->Ask(options, [&](Queries& queries) { return queries.LoadModel(request); });
}

absl::Status Client::UnloadModel(const std::string& name, const CallOptions& options) {
  v1::UnloadModelRequest request;
  request.set_name(name);
  return impl_->Ask(options, [&](Queries& queries) { return queries.UnloadModel(request); })
      .status();
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels(const CallOptions& options) {
  return impl_->Ask(options, [](Queries& queries) { return queries.ListModels(); });
}

}  // namespace qlinear
