#include "tests/bench/bare_client.h"

#include "base/error.h"
#include "client/cpp/connection.h"
#include "proto/wire.h"

namespace qlinear::bench {
namespace {

using Stream = grpc::GenericClientAsyncReaderWriter;

std::unique_ptr<Stream> Open(grpc::GenericStub& stub, grpc::ClientContext& context,
                             const std::string& path, grpc::CompletionQueue& queue) {
  std::unique_ptr<Stream> stream = stub.PrepareCall(&context, path, &queue);
  stream->StartCall(nullptr);
  Spin(queue);
  return stream;
}

bool Read(Stream& stream, grpc::CompletionQueue& queue) {
  grpc::ByteBuffer reply;
  stream.Read(&reply, nullptr);
  return Spin(queue);
}

absl::Status Finish(Stream& stream, grpc::CompletionQueue& queue) {
  grpc::Status status;
  stream.Finish(&status, nullptr);
  Spin(queue);
  return FromWire(status);
}

}  // namespace

bool Spin(grpc::CompletionQueue& queue) {
  void* tag = nullptr;
  bool ok = false;
  while (queue.AsyncNext(&tag, &ok, Immediately()) == grpc::CompletionQueue::TIMEOUT) {
  }
  return ok;
}

BareClient::BareClient(const std::string& address) : stub_(Connect({}, address, address)) {}

BareClient::~BareClient() {
  if (stream_ == nullptr) return;
  stream_context_.TryCancel();
  Finish(*stream_, queue_).IgnoreError();
}

void BareClient::CallUnary(const std::string& path, const grpc::Slice& request) {
  grpc::ClientContext context;
  grpc::ByteBuffer reply;
  grpc::Status status;
  const auto call = stub_.PrepareUnaryCall(&context, path, {&request, 1}, &queue_);
  call->StartCall();
  call->Finish(&reply, &status, nullptr);
  Spin(queue_);
  ThrowIfError(FromWire(status));
}

void BareClient::ReadStream(const std::string& path, const grpc::Slice& request) {
  grpc::ClientContext context;
  const std::unique_ptr<Stream> stream = Open(stub_, context, path, queue_);
  stream->WriteLast({&request, 1}, {}, nullptr);
  Spin(queue_);
  while (Read(*stream, queue_)) {
  }
  ThrowIfError(Finish(*stream, queue_));
}

void BareClient::Exchange(const std::string& path, const grpc::Slice& request) {
  if (stream_ == nullptr) stream_ = Open(stub_, stream_context_, path, queue_);
  stream_->Write({&request, 1}, nullptr);
  Require(Spin(queue_) && Read(*stream_, queue_), "the stream broke");
}

}  // namespace qlinear::bench
