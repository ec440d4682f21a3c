// The C++ client.
//
//   qlinear::Client client({.address = "127.0.0.1:50051"});
//   qlinear::v1::GemvRequest request;
//   request.add_layers("model.layers.0.mlp.up_proj");
//   *request.mutable_input() = qlinear::MakeTensor(x, /*rows=*/1, qlinear::v1::DATA_TYPE_F16);
//   absl::StatusOr<qlinear::v1::GemvResponse> response = client.Gemv(request);
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "qlinear/buffer.h"
#include "qlinear/options.h"
#include "qlinear/tensor.h"
#include "qlinear/v1/admin.pb.h"
#include "qlinear/v1/linear.pb.h"

namespace qlinear {

// Thread-safe. It connects at its first call, and again whenever it has to. A call with more rows
// than the server takes at once is split, which changes no bit of the result.
class Client {
 public:
  // Called once, on a thread that is waiting for this client, or on the client's own. It holds up
  // other callbacks while it runs. It may make further calls, but must not throw or destroy the
  // client.
  template <typename Response>
  using Callback = std::function<void(absl::StatusOr<Response>)>;

  explicit Client(ClientOptions options = {});
  // Calls that are still open end with CANCELLED.
  ~Client();

  absl::StatusOr<v1::GemvResponse> Gemv(const v1::GemvRequest& request,
                                        const CallOptions& options = {});
  absl::StatusOr<v1::FeedForwardResponse> FeedForward(const v1::FeedForwardRequest& request,
                                                      const CallOptions& options = {});

  // These return at once, and have no further use for the request.
  void Gemv(const v1::GemvRequest& request, const CallOptions& options,
            Callback<v1::GemvResponse> done);
  void FeedForward(const v1::FeedForwardRequest& request, const CallOptions& options,
                   Callback<v1::FeedForwardResponse> done);

  // For a thread that is about to wait for such a call: it runs the next callback itself, which
  // saves waking two threads. False if none came within about a millisecond, or another thread is
  // at it.
  bool AwaitCallback();

  // In these, `input` stands for the data of the request's tensor. Over shared memory the outputs
  // stay where the device wrote them, and an input that lies in a NewBuffer is read where it is.
  absl::StatusOr<InPlace<v1::GemvResponse>> GemvInPlace(const v1::GemvRequest& request,
                                                        std::span<const uint8_t> input,
                                                        const CallOptions& options = {});
  absl::StatusOr<InPlace<v1::FeedForwardResponse>> FeedForwardInPlace(
      const v1::FeedForwardRequest& request, std::span<const uint8_t> input,
      const CallOptions& options = {});
  // It is shared once the client has made a call, if it has one server and there is room.
  Buffer NewBuffer(size_t bytes);

  // All the rows that were asked for, as one tensor.
  absl::StatusOr<v1::Tensor> Dequantize(const v1::DequantizeRequest& request,
                                        const CallOptions& options = {});
  absl::StatusOr<v1::ListLayersResponse> ListLayers(const std::string& model = "",
                                                    const CallOptions& options = {});
  // The same, with samples of the checkpoint's tensors.
  absl::StatusOr<v1::ListLayersResponse> ListTensors(const std::string& model = "",
                                                     const CallOptions& options = {});

  // These go to every replica of every shard. A load takes effect on all of them, or on none.
  absl::StatusOr<v1::ModelInfo> LoadModel(const v1::LoadModelRequest& request,
                                          const CallOptions& options = {});
  absl::Status UnloadModel(const std::string& name, const CallOptions& options = {});
  absl::StatusOr<v1::ListModelsResponse> ListModels(const CallOptions& options = {});

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace qlinear
