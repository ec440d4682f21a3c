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

}  // namespace

class Client::Impl {
 public:
  explicit Impl(ClientOptions options) : options_(std::move(options)) {
    TurnOffDeadlockDetection();
    for (const std::string& shard : options_.shards) shards_.emplace_back(options_, shard);
    if (shards_.empty()) shards_.emplace_back(options_, options_.address);
  }

  template <typename Response, typename Request>
  absl::StatusOr<Response> Call(const Request& request, const CallOptions& options) {
    Pump::Event finished;
    absl::StatusOr<Response> response;
    BorrowedCall call(request);
    call.get().set_alone(true);  // Unless the dispatcher knows of other calls.
    compute_.Start(call.get(), /*lasts=*/true, LimitOf(options), [&](v1::Result& result) {
      response = Unpack<Response>(result);
      compute_.pump().Set(finished);
    });
    while (!compute_.pump().Wait(finished, Clock::now() + kWaitingInterval)) {
      if (options.while_waiting) options.while_waiting();
    }
    return response;
  }

  template <typename Response, typename Request>
  void Call(const Request& request, const CallOptions& options, Callback<Response> done) {
    compute_.pump().Hold();
    compute_.Start(BorrowedCall(request).get(), /*lasts=*/false, LimitOf(options),
                   [this, done = std::move(done)](v1::Result& result) {
                     done(Unpack<Response>(result));
                     compute_.pump().Release();
                   });
  }

  // On another thread, because gRPC's blocking calls cannot be interrupted on their own.
  template <typename Query>
  auto Ask(const CallOptions& options, Query query) {
    Queries queries(options_, shards_, LimitOf(options));
    auto answer = std::async(std::launch::async, query, std::ref(queries));
    while (answer.wait_for(kWaitingInterval) != std::future_status::ready) {
      if (options.while_waiting) options.while_waiting();
    }
    absl::StatusOr<decltype(answer.get())> result;
    if (absl::Status status = Catch([&] { result = answer.get(); }); !status.ok())
      result = std::move(status);
    return result;
  }

 private:
  Limit LimitOf(const CallOptions& options) const {
    const Duration timeout = options.timeout.value_or(options_.timeout);
    return {Clock::now() + std::min<Duration>(timeout, std::chrono::days(365)), options.stop};
  }

  const ClientOptions options_;
  std::deque<Replicas> shards_;
  Compute compute_{options_, shards_};
};

Client::Client(ClientOptions options) : impl_(std::make_unique<Impl>(std::move(options))) {}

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
