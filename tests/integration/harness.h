// What the tests that talk to a real server share.
#pragma once

#include <grpcpp/grpcpp.h>

#include <future>

#include "proto/wire.h"
#include "qlinear/client.h"
#include "qlinear/tensor.h"
#include "qlinear/v1/linear.grpc.pb.h"
#include "tests/support/reference.h"
#include "tests/support/server_process.h"
#include "tests/support/testing.h"

namespace qlinear::test {

using namespace std::chrono_literals;

// The sample model is one gated MLP, 256 → 384 → 256.
inline constexpr const char* kSample = "gptq_4bit_gated_mlp";
inline constexpr const char* kSampleBlock = "model.layers.0.mlp";
inline constexpr const char* kUp = "model.layers.0.mlp.up_proj";
inline constexpr const char* kGate = "model.layers.0.mlp.gate_proj";
inline constexpr const char* kDown = "model.layers.0.mlp.down_proj";

// Flags that serve it as "sample", and then the given ones.
Words WithSample(const Words& flags = {});

v1::Tensor RandomTensor(int64_t rows, int64_t columns, int seed = 0,
                        v1::DataType dtype = v1::DATA_TYPE_F16);
v1::GemvRequest GemvOf(const std::string& layer, v1::Tensor input);
inline v1::GemvRequest SampleGemv(int rows = 1, int seed = 0) {
  return GemvOf(kUp, RandomTensor(rows, 256, seed));
}
v1::DequantizeRequest DequantizeOf(const std::string& layer, const std::string& model = "");
v1::LoadModelRequest LoadOf(const std::string& name, const std::string& path);
v1::ComputeRequest Batched(const v1::GemvRequest& request, int copies = 1);

// Decoded by the reference, with any row scales applied.
Values Exact(const v1::Tensor& tensor);

std::future<absl::StatusOr<v1::GemvResponse>> StartGemv(Client& client,
                                                        const v1::GemvRequest& request,
                                                        const CallOptions& options = {});

// For what the C++ client would not do, with gRPC's default settings.
std::shared_ptr<grpc::Channel> PlainChannel(const ServerProcess& server);
std::unique_ptr<v1::LinearService::Stub> PlainStub(const ServerProcess& server);
// "SERVING", "NOT_SERVING", or why there was no answer.
std::string Health(const ServerProcess& server, const std::string& service = "");
// Sends one message to any method, and reads the first of the replies.
absl::StatusOr<std::string> CallRaw(const ServerProcess& server, const std::string& path,
                                    const std::string& request);

// Switches for qlinear-rigged-server, which lists their names.
class Rig {
 public:
  ServerProcess Start(Words flags,
                      ServerProcess::Until until = ServerProcess::Until::kReady) const {
    flags.push_back(folder_.path());
    return ServerProcess(flags, until, "qlinear-rigged-server");
  }
  void Set(const char* name) const { WriteFile(folder_ / name, ""); }
  void Clear(const char* name) const { fs::remove(folder_ / name); }

 private:
  TempDir folder_;
};

// On a rigged server with one lane. Sent together, the two calls might share it.
std::array<std::future<absl::StatusOr<v1::GemvResponse>>, 2> HoldOneCallAndQueueAnother(
    const Rig& rig, const ServerProcess& server, Client& client, const v1::GemvRequest& request);

inline bool Reaches(const ServerProcess& server, std::string_view metric, double value,
                    std::string_view labels = "") {
  return Eventually([&] { return server.Metric(metric, labels) == value; });
}

}  // namespace qlinear::test
