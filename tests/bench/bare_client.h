// gRPC and nothing else: it sends bytes that are already encoded, polls, and drops the replies.
#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <memory>
#include <string>

namespace qlinear::bench {

// The bare server answers this method with so many messages of 1 MiB, and echoes any other.
inline constexpr const char* kFloodPath = "/bare/Flood";
inline constexpr int kFloodMiB = 64;

// Waits for the one operation that is pending. True if it succeeded.
bool Spin(grpc::CompletionQueue& queue);

class BareClient {
 public:
  explicit BareClient(const std::string& address);
  ~BareClient();

  // Each throws if the RPC fails.
  void CallUnary(const std::string& path, const grpc::Slice& request);
  void ReadStream(const std::string& path, const grpc::Slice& request);
  // One message each way, on a stream that stays open.
  void Exchange(const std::string& path, const grpc::Slice& request);

 private:
  grpc::GenericStub stub_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext stream_context_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
};

}  // namespace qlinear::bench
