// gRPC and nothing else: a polling thread that sends bytes back without looking at them. The round
// trips are timed beside it. It prints its address.
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server_builder.h>

#include "base/error.h"
#include "proto/wire.h"
#include "tests/bench/bare_client.h"

namespace qlinear::bench {
namespace {

void Serve(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue) {
  const grpc::Slice filler(std::string(kMiB, 'w'));
  while (true) {
    grpc::GenericServerContext call;
    grpc::GenericServerAsyncReaderWriter stream(&call);
    service.RequestCall(&call, &stream, &queue, &queue, nullptr);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);

    grpc::ByteBuffer message;
    const auto read = [&] {
      stream.Read(&message, nullptr);
      return Spin(queue);
    };
    const bool floods = call.method() == kFloodPath;
    while (read()) {
      if (floods) message = grpc::ByteBuffer(&filler, 1);
      for (int i = 0; i < (floods ? kFloodMiB : 1); ++i) {
        stream.Write(message, nullptr);
        Spin(queue);
      }
    }
    stream.Finish(grpc::Status::OK, nullptr);
    Spin(queue);
  }
}

int Main() {
  TuneGrpc();
  grpc::ServerBuilder builder;
  grpc::AsyncGenericService service;
  int port = 0;
  builder.SetMaxReceiveMessageSize(kMaxRequestBytes);
  for (const auto& [name, value] : kTransportArguments) builder.AddChannelArgument(name, value);
  builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port);
  builder.RegisterAsyncGenericService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  fmt::print(stderr, "127.0.0.1:{}", port);
  Serve(service, *queue);
  return 0;
}

}  // namespace
}  // namespace qlinear::bench

int main() { return qlinear::ExitCodeOf("qlinear-bare-server", qlinear::bench::Main); }
