#include "tests/integration/harness.h"

#include <grpcpp/generic/generic_stub.h>

#include "grpc/health/v1/health.pb.h"
#include "tests/support/random.h"

namespace qlinear::test {

Words WithSample(const Words& flags) {
  Words all{"--model", "sample=" + ModelOf(kSample).string()};
  all.insert(all.end(), flags.begin(), flags.end());
  return all;
}

v1::Tensor RandomTensor(int64_t rows, int64_t columns, int seed, v1::DataType dtype) {
  return MakeTensor(Random(seed).Normal(rows * columns), rows, dtype);
}

v1::GemvRequest GemvOf(const std::string& layer, v1::Tensor input) {
  v1::GemvRequest request;
  request.add_layers(layer);
  *request.mutable_input() = std::move(input);
  request.set_output_dtype(v1::DATA_TYPE_F32);
  return request;
}

v1::DequantizeRequest DequantizeOf(const std::string& layer, const std::string& model) {
  v1::DequantizeRequest request;
  request.set_model(model);
  request.set_layer(layer);
  return request;
}

v1::LoadModelRequest LoadOf(const std::string& name, const std::string& path) {
  v1::LoadModelRequest request;
  request.set_name(name);
  request.set_path(path);
  return request;
}

v1::ComputeRequest Batched(const v1::GemvRequest& request, int copies) {
  v1::ComputeRequest message;
  for (int id = 0; id < copies; ++id) {
    v1::Call& call = *message.add_calls();
    call.set_id(id);
    *call.mutable_gemv() = request;
  }
  return message;
}

Values Exact(const v1::Tensor& tensor) {
  Values values = ReadValues(FromWire(tensor.dtype()).value(), tensor.data());
  for (int64_t i = 0; tensor.row_scales_size() > 0 && i < std::ssize(values); ++i) {
    values[i] *= tensor.row_scales(static_cast<int>(i / tensor.shape(1)));
  }
  return values;
}

std::future<absl::StatusOr<v1::GemvResponse>> StartGemv(Client& client,
                                                        const v1::GemvRequest& request,
                                                        const CallOptions& options) {
  const auto promise = std::make_shared<std::promise<absl::StatusOr<v1::GemvResponse>>>();
  auto future = promise->get_future();
  client.Gemv(request, options,
              [promise](auto response) { promise->set_value(std::move(response)); });
  return future;
}

std::array<std::future<absl::StatusOr<v1::GemvResponse>>, 2> HoldOneCallAndQueueAnother(
    const Rig& rig, const ServerProcess& server, Client& client, const v1::GemvRequest& request) {
  rig.Set("hold-lanes");
  auto held = StartGemv(client, request);
  EXPECT_TRUE(Reaches(server, "qlinear_lanes_in_use", 1));
  auto queued = StartGemv(client, request);
  EXPECT_TRUE(Reaches(server, "qlinear_queued_calls", 1));
  return {std::move(held), std::move(queued)};
}

std::shared_ptr<grpc::Channel> PlainChannel(const ServerProcess& server) {
  grpc::ChannelArguments own_connection;
  own_connection.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel(server.address(), grpc::InsecureChannelCredentials(),
                                   own_connection);
}

std::unique_ptr<v1::LinearService::Stub> PlainStub(const ServerProcess& server) {
  return v1::LinearService::NewStub(PlainChannel(server));
}

absl::StatusOr<std::string> CallRaw(const ServerProcess& server, const std::string& path,
                                    const std::string& request) {
  grpc::GenericStub stub(PlainChannel(server));
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  const grpc::Slice bytes(request);
  const auto call = stub.PrepareUnaryCall(&context, path, grpc::ByteBuffer(&bytes, 1), &queue);
  grpc::ByteBuffer reply;
  grpc::Status status;
  call->StartCall();
  call->Finish(&reply, &status, nullptr);
  void* tag = nullptr;
  bool ok = false;
  queue.Next(&tag, &ok);
  grpc::Slice whole;
  if (status.ok()) status = reply.DumpToSingleSlice(&whole);
  if (!status.ok()) return FromWire(status);
  return std::string(whole.begin(), whole.end());
}

std::string Health(const ServerProcess& server, const std::string& service) {
  grpc::health::v1::HealthCheckRequest request;
  request.set_service(service);
  const auto reply = CallRaw(server, "/grpc.health.v1.Health/Check", request.SerializeAsString());
  grpc::health::v1::HealthCheckResponse response;
  if (!reply.ok() || !response.ParseFromString(*reply)) return reply.status().ToString();
  return grpc::health::v1::HealthCheckResponse::ServingStatus_Name(response.status());
}

}  // namespace qlinear::test
