// The two ways in which an encoded call reaches the server and its result comes back. Neither is
// thread-safe, and both report through the completion queue's tags.
#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <functional>
#include <memory>

#include "proto/wire.h"
#include "qlinear/options.h"

namespace qlinear {

struct Route {
  const ClientOptions& options;
  grpc::GenericStub& stub;
  grpc::CompletionQueue& queue;
};

using ResultHandler = std::function<void(v1::Result&)>;

// One Compute RPC.
class ComputeStream : public std::enable_shared_from_this<ComputeStream> {
 public:
  // `on_end` is called last, and says why the calls without a result will get none.
  ComputeStream(ResultHandler on_result, std::function<void(const absl::Status&)> on_end)
      : on_result_(std::move(on_result)), on_end_(std::move(on_end)) {}

  // With the first message, which then shares a packet with the headers.
  void Start(const Route& route, grpc::Slice request);
  // Messages leave at the next Flush, or when the write before them has finished.
  void Add(grpc::Slice request) { outbox_.Add({std::move(request)}); }
  void Flush();
  // Asks for the next message, unless that is done. Call it as late as possible: before the next
  // write, gRPC would spend a packet on a window update that the write carries for free.
  void Listen();
  void Cancel() { context_.TryCancel(); }

 private:
  void OnWritten(bool ok);
  void OnRead(bool ok);
  void OnFinished();

  ResultHandler on_result_;
  std::function<void(const absl::Status&)> on_end_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  Outbox outbox_;
  bool writing_ = false;
  bool listening_ = false;
  bool broken_ = false;
  grpc::ByteBuffer incoming_;
  v1::ComputeResponse response_;
  grpc::Status status_;
  Tag write_tag_{[this](bool ok) { OnWritten(ok); }};
  Tag read_tag_{[this](bool ok) { OnRead(ok); }};
  Tag finish_tag_{[this](bool) { OnFinished(); }};
};

// One Gemv or FeedForward RPC.
class UnaryExchange : public std::enable_shared_from_this<UnaryExchange> {
 public:
  UnaryExchange(bool is_gemv, ResultHandler on_result)
      : is_gemv_(is_gemv), on_result_(std::move(on_result)) {}

  void Start(const Route& route, const grpc::Slice& request, Time deadline, uint64_t fingerprint);
  void Cancel() { context_.TryCancel(); }

 private:
  void OnFinished();

  bool is_gemv_;
  ResultHandler on_result_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader_;
  grpc::ByteBuffer reply_;
  grpc::Status status_;
  Tag finish_tag_{[this](bool) { OnFinished(); }};
};

}  // namespace qlinear
