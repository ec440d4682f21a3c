#include "qlinear/client.h"

#include <absl/functional/function_ref.h>

#include <future>
#include <utility>

#include "base/error.h"
#include "client/cpp/job.h"
#include "client/cpp/queries.h"
#include "proto/wire.h"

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

  const v1::Call& get() const { return call_; }

 private:
  v1::Call call_;
};

template <typename Response>
absl::StatusOr<Response> Unpack(Reply& reply) {
  if (!reply.ok()) return StatusOf(reply.result);
  reply.PutDataInside();
  v1::Result& result = reply.result;
  if constexpr (std::is_same_v<Response, v1::GemvResponse>) {
    return std::move(*result.mutable_gemv());
  } else {
    return std::move(*result.mutable_feed_forward());
  }
}

template <typename Response>
absl::StatusOr<InPlace<Response>> UnpackInPlace(Reply& reply) {
  if (!reply.ok()) return StatusOf(reply.result);
  std::vector<Buffer> data = reply.TakeData();
  return InPlace<Response>{*Unpack<Response>(reply), std::move(data)};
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
  void Until(absl::FunctionRef<bool(Time)> has_ended) {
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

  Dispatcher& dispatcher() { return dispatcher_; }

  Reply Call(const v1::Call& call, std::span<const uint8_t> input, const CallOptions& options) {
    Pump& pump = dispatcher_.pump();
    struct {
      Pump::Event finished;
      Reply reply;
    } outcome;
    Waiter waiter(options, DeadlineOf(options));
    // The server would not hear of a stop while it answers a call that is alone.
    Job::Start(fleet_, call, input,
               {waiter.limit(), /*is_awaited=*/true, /*alone=*/!options.stop.stop_possible()},
               [&pump, &outcome](Reply& reply) {
                 outcome.reply = std::move(reply);
                 pump.Set(outcome.finished);
               });
    waiter.Until([&](Time until) { return pump.Wait(outcome.finished, until); });
    return std::move(outcome.reply);
  }

  template <typename Response>
  void Start(const v1::Call& call, const CallOptions& options, Callback<Response> done) {
    dispatcher_.pump().Hold();
    Job::Start(fleet_, call, AsBytes(InputOf(call).data()), {{DeadlineOf(options), options.stop}},
               [this, done = std::move(done)](Reply& reply) mutable {
                 Deliver([done = std::move(done), response = Unpack<Response>(reply)]() mutable {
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

  auto List(const std::string& model, bool with_tensors, const CallOptions& options) {
    v1::ListLayersRequest request;
    request.set_model(model);
    request.set_with_tensors(with_tensors);
    return Ask(options, [&](Queries& queries) { return queries.ListLayers(request); });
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
      dispatcher_.pump().Release();
    }
  }

  const ClientOptions options_;
  std::deque<Replicas> shards_;
  Versions versions_{options_, shards_};
  std::deque<std::function<void()>> due_;  // Only the pump's leader uses it.
  const Fleet fleet_{options_, shards_, versions_, dispatcher_};
  Dispatcher dispatcher_{options_};
};

Client::Client(ClientOptions options) {
  TuneGrpc();  // Before any member starts gRPC.
  impl_ = std::make_unique<Impl>(std::move(options));
}

Client::~Client() = default;

absl::StatusOr<v1::GemvResponse> Client::Gemv(const v1::GemvRequest& request,
                                              const CallOptions& options) {
  Reply reply = impl_->Call(BorrowedCall(request).get(), AsBytes(request.input().data()), options);
  return Unpack<v1::GemvResponse>(reply);
}

absl::StatusOr<v1::FeedForwardResponse> Client::FeedForward(const v1::FeedForwardRequest& request,
                                                            const CallOptions& options) {
  Reply reply = impl_->Call(BorrowedCall(request).get(), AsBytes(request.input().data()), options);
  return Unpack<v1::FeedForwardResponse>(reply);
}

absl::StatusOr<InPlace<v1::GemvResponse>> Client::GemvInPlace(const v1::GemvRequest& request,
                                                              std::span<const uint8_t> input,
                                                              const CallOptions& options) {
  Reply reply = impl_->Call(BorrowedCall(request).get(), input, options);
  return UnpackInPlace<v1::GemvResponse>(reply);
}

absl::StatusOr<InPlace<v1::FeedForwardResponse>> Client::FeedForwardInPlace(
    const v1::FeedForwardRequest& request, std::span<const uint8_t> input,
    const CallOptions& options) {
  Reply reply = impl_->Call(BorrowedCall(request).get(), input, options);
  return UnpackInPlace<v1::FeedForwardResponse>(reply);
}

Buffer Client::NewBuffer(size_t bytes) { return impl_->dispatcher().NewBuffer(bytes); }

void Client::Gemv(const v1::GemvRequest& request, const CallOptions& options,
                  Callback<v1::GemvResponse> done) {
  impl_->Start(BorrowedCall(request).get(), options, std::move(done));
}

void Client::FeedForward(const v1::FeedForwardRequest& request, const CallOptions& options,
                         Callback<v1::FeedForwardResponse> done) {
  impl_->Start(BorrowedCall(request).get(), options, std::move(done));
}

bool Client::AwaitCallback() {
  return impl_->dispatcher().pump().Help(Clock::now() + std::chrono::milliseconds(1));
}

absl::StatusOr<v1::Tensor> Client::Dequantize(const v1::DequantizeRequest& request,
                                              const CallOptions& options) {
  return impl_->Ask(options, [&](Queries& queries) { return queries.Dequantize(request); });
}

absl::StatusOr<v1::ListLayersResponse> Client::ListLayers(const std::string& model,
                                                          const CallOptions& options) {
  return impl_->List(model, /*with_tensors=*/false, options);
}

absl::StatusOr<v1::ListLayersResponse> Client::ListTensors(const std::string& model,
                                                           const CallOptions& options) {
  auto listing = impl_->List(model, /*with_tensors=*/true, options);
  if (listing.ok() && listing->tensors().empty())
    return absl::UnimplementedError("the server is too old to list its tensors");
  return listing;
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
