#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <functional>
#include <memory>

#include "proto/wire.h"
#include "qlinear/options.h"

namespace qlinear {

// An RPC with messages both ways, on a completion queue. Not thread-safe.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  struct Listener {
    std::function<void(grpc::ByteBuffer&)> on_message;
    std::function<void(const absl::Status&)> on_end;  // The last, and never OK.
  };

  // It starts with the first message, which then shares a packet with the headers.
  Stream(const ClientOptions& options, const std::shared_ptr<grpc::Channel>& channel,
         const char* path, grpc::CompletionQueue& queue, Listener listener);

  // Messages leave, joined, at the next Flush or when the write before them has finished.
  void Add(Encoded message) { outbox_.Add(std::move(message)); }
  const Outbox& outbox() const { return outbox_; }
  void Flush();
  // Asks for the next message, unless that is done. Before the next write, gRPC would spend a
  // packet on a window update that the write carries for free.
  void Listen();
  void Cancel() { context_.TryCancel(); }

 private:
  void OnWritten(bool ok);
  void OnRead(bool ok);
  void OnFinished() const;

  Listener listener_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  Outbox outbox_;
  bool writing_ = false;
  bool listening_ = false;
  bool broken_ = false;
  grpc::ByteBuffer incoming_;
  grpc::Status status_;
  Tag write_tag_{[this](bool ok) { OnWritten(ok); }};
  Tag read_tag_{[this](bool ok) { OnRead(ok); }};
  Tag finish_tag_{[this](bool) { OnFinished(); }};
};

}  // namespace qlinear
