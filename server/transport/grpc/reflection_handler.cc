// gRPC's standard reflection service. Its built-in one could not be put behind a token.
#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>

#include "grpc/reflection/v1/reflection.pb.h"
#include "server/transport/grpc/handlers.h"
#include "server/transport/grpc/parse.h"

namespace qlinear {
namespace {

using google::protobuf::FileDescriptor;
using grpc::reflection::v1::ServerReflectionRequest;
using grpc::reflection::v1::ServerReflectionResponse;

const FileDescriptor* FindFile(const ServerReflectionRequest& request) {
  const auto& pool = *google::protobuf::DescriptorPool::generated_pool();
  return request.has_file_by_filename()
             ? pool.FindFileByName(request.file_by_filename())
             : pool.FindFileContainingSymbol(request.file_containing_symbol());
}

ServerReflectionResponse Answer(const ServerReflectionRequest& request) {
  ServerReflectionResponse response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  if (request.has_list_services()) {
    for (const char* name :
         {"qlinear.v1.LinearService", "qlinear.v1.AdminService", "inference.GRPCInferenceService",
          "grpc.health.v1.Health", "grpc.reflection.v1.ServerReflection"}) {
      response.mutable_list_services_response()->add_service()->set_name(name);
    }
  } else if (const FileDescriptor* file = FindFile(request)) {
    google::protobuf::FileDescriptorProto description;
    file->CopyTo(&description);
    file->CopyJsonNameTo(&description);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        description.SerializeAsString());
  } else {
    response.mutable_error_response()->set_error_code(grpc::StatusCode::NOT_FOUND);
    response.mutable_error_response()->set_error_message("no such file, symbol or extension");
  }
  return response;
}

class ReflectionHandler final : public Handler {
 public:
  using Handler::Handler;

  void OnMessage(grpc::ByteBuffer& message) override {
    ServerReflectionRequest request;
    ParseRequest(message, request);
    const grpc::Slice reply = Encode(Answer(request));
    rpc_.Write({reply}, rpc_.budget().ReserveMessage(reply.size()));
  }
  void OnWritten() override { rpc_.Read(); }
  void OnInputEnd() override { rpc_.Finish(absl::OkStatus()); }
  void OnPhaseChange() override { ThrowIfError(rpc_.server().Readiness()); }
};

}  // namespace

std::unique_ptr<Handler> HandleReflection(Rpc& rpc) {
  return std::make_unique<ReflectionHandler>(rpc);
}

}  // namespace qlinear
