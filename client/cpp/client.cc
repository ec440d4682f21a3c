#include "qlinear/client.h"

#include <utility>

#include <future>

#include "client/cpp/dispatcher.h"
#include "client/cpp/split.h"
#include "qlinear/v1/admin.grpc.pb.h"
#include "qlinear/v1/linear.grpc.pb.h"

namespace qlinear {
namespace {

constexpr Duration kWaitingInterval = std::chrono::milliseconds(50);
constexpr int64_t kMaxDecodeRows = 16;
// Large enough that a piece's fixed costs vanish, and well under the server's limit.
constexpr int64_t kMaxPieceBytes = 32 * kMiB;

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
  }

  template <typename Response, typename Request>
  absl::StatusOr<Response> Compute(const Request& request, const CallOptions& options) {
    Pump::Event finished;
    absl::StatusOr<Response> response;
    Start(BorrowedCall(request).get(), LimitOf(options), [&](v1::Result& result) {
      response = Unpack<Response>(result);
      dispatcher_.pump().Set(finished);
    });
    while (!dispatcher_.pump().Wait(finished, Clock::now() + kWaitingInterval)) {
      if (options.while_waiting) options.while_waiting();
    }
    return response;
  }

  template <typename Response, typename Request>
  void Compute(const Request& request, const CallOptions& options, Callback<Response> done) {
    dispatcher_.pump().Hold();
    Start(BorrowedCall(request).get(), LimitOf(options),
          [this, done = std::move(done)](v1::Result& result) {
            done(Unpack<Response>(result));
            dispatcher_.pump().Release();
          });
  }

  // Runs `attempt`, which takes a service's stub and a context, until it need not be retried.
  template <typename Service, typename Attempt>
  absl::Status Retry(const CallOptions& options, Attempt attempt) {
    auto outcome = std::async(std::launch::async,
                              [&] { return RetryHere<Service>(LimitOf(options), attempt); });
    while (outcome.wait_for(kWaitingInterval) != std::future_status::ready) {
      if (options.while_waiting) options.while_waiting();
    }
    return outcome.get();
  }

  template <typename Service, typename Attempt>
  absl::Status RetryHere(const Limit& limit, Attempt attempt) {
    const Time deadline = limit.deadline;
    const std::shared_ptr<grpc::Channel>& channel = dispatcher_.bulk_channel();
    typename Service::Stub stub(channel);
    for (Backoff backoff;;) {
      grpc::ClientContext context;
      PrepareContext(context, options_, deadline);
      const std::stop_callback cancel(limit.stop, [&] { context.TryCancel(); });
      absl::Status status = OutcomeOf(attempt(stub, context));
      if (limit.stop.stop_requested()) return absl::CancelledError("the call was cancelled");
      if (!options_.retry || !absl::IsUnavailable(status)) return status;
      // Not a plain sleep: gRPC reconnects only while some thread waits on it.
      channel->WaitForStateChange(channel->GetState(/*try_to_connect=*/true),
                                  ToWire(std::min(deadline, Clock::now() + backoff.Next())));
      if (Clock::now() >= deadline) return DeadlinePassed(status);
    }
  }

  template <typename Service, typename Request, typename Response>
  absl::StatusOr<Response> Ask(grpc::Status (Service::Stub::*method)(grpc::ClientContext*,
                                                                     const Request&, Response*),
                               const Request& request, const CallOptions& options) {
    Response response;
    absl::Status status = Retry<Service>(options, [&](auto& stub, grpc::ClientContext& context) {
      return (stub.*method)(&context, request, &response);
    });
    if (!status.ok()) return status;
    return response;
  }

 private:
  Limit LimitOf(const CallOptions& options) const {
    const Duration timeout = options.timeout.value_or(options_.timeout);
    return {Clock::now() + std::min<Duration>(timeout, std::chrono::days(365)), options.stop};
  }

  void Start(v1::Call& call, const Limit& limit, ResultHandler done) {
    const int64_t rows = CountRows(call);
    const auto bytes = std::ssize(InputOf(call).data());
    const int64_t max_rows = bytes <= kMaxPieceBytes
                                 ? kMaxRows
                                 : std::clamp<int64_t>(kMaxPieceBytes * rows / bytes, 1, kMaxRows);
    if (rows > max_rows && bytes > 0)
      return Continue(std::make_shared<SplitCall>(call, max_rows), limit, std::move(done));

    const bool is_gemv = call.has_gemv();
    dispatcher_.Start(
        call, limit, /*is_bulk=*/rows > kMaxDecodeRows || bytes > kMiB,
        [=, this, done = std::move(done)](v1::Result& result, const grpc::Slice& request) {
          if (result.max_rows() <= 0 || result.max_rows() >= rows) return done(result);
          Continue(
              std::make_shared<SplitCall>(dispatcher_.Restore(request, is_gemv), result.max_rows()),
              limit, done);
        });
  }

  void Continue(const std::shared_ptr<SplitCall>& split, const Limit& limit, ResultHandler done) {
    if (split->finished()) return done(split->result());
    v1::Call piece = split->NextPiece();
    Start(piece, limit, [=, this, done = std::move(done)](v1::Result& result) {
      split->AddResult(result);
      Continue(split, limit, done);
    });
  }

  const ClientOptions options_;
  Dispatcher dispatcher_{options_};
};

Client::Client(ClientOptions options) : impl_(std::make_unique<Impl>(std::move(options))) {}

Client::~Client() = default;

absl::StatusOr<v1::GemvResponse> Client::Gemv(const v1::GemvRequest& request,
                                              const CallOptions& options) {
  return impl_->Compute<v1::GemvResponse>(request, options);
}

absl::StatusOr<v1::FeedForwardResponse> Client::FeedForward(const v1::FeedForwardRequest& request,
                                                            const CallOptions& options) {
  return impl_->Compute<v1::FeedForwardResponse>(request, options);
}

void Client::Gemv(const v1::GemvRequest& request, const CallOptions& options,
                  Callback<v1::GemvResponse> done) {
  impl_->Compute(request, options, std::move(done));
}

void Client::FeedForward(const v1::FeedForwardRequest& request, const CallOptions& options,
                         Callback<v1::FeedForwardResponse> done) {
  impl_->Compute(request, options, std::move(done));
}

absl::StatusOr<v1::Tensor> Client::Dequantize(const v1::DequantizeRequest& request,
                                              const CallOptions& options) {
  v1::Tensor rows;
  // Each attempt starts over: the model may have been replaced in between.
  absl::Status status =
      impl_->Retry<v1::LinearService>(options, [&](auto& stub, grpc::ClientContext& context) {
        rows.Clear();
        const auto reader = stub.Dequantize(&context, request);
        for (v1::DequantizeResponse part; reader->Read(&part);)
          AppendRows(*part.mutable_rows(), rows);
        return reader->Finish();
      });
  if (!status.ok()) return status;
  return rows;
}

absl::StatusOr<v1::ListLayersResponse> Client::ListLayers(const std::string& model,
                                                          const CallOptions& options) {
  v1::ListLayersRequest request;
  request.set_model(model);
  return impl_->Ask<v1::LinearService>(&v1::LinearService::Stub::ListLayers, request, options);
}

absl::StatusOr<v1::ModelInfo> Client::LoadModel(const v1::LoadModelRequest& request,
                                                const CallOptions& options) {
  const auto response =
      impl_->Ask<v1::AdminService>(&v1::AdminService::Stub::LoadModel, request, options);
  if (!response.ok()) return response.status();
  return response->model();
}

absl::Status Client::UnloadModel(const std::string& name, const CallOptions& options) {
  v1::UnloadModelRequest request;
  request.set_name(name);
  return impl_->Ask<v1::AdminService>(&v1::AdminService::Stub::UnloadModel, request, options)
      .status();
}

absl::StatusOr<v1::ListModelsResponse> Client::ListModels(const CallOptions& options) {
  return impl_->Ask<v1::AdminService>(&v1::AdminService::Stub::ListModels, v1::ListModelsRequest(),
                                      options);
}

}  // namespace qlinear
