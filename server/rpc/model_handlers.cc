// The RPCs that describe, load and unload models. None runs on an event loop's thread.
#include <functional>
#include <utility>

#include "base/log.h"
#include "qlinear/v1/admin.pb.h"
#include "server/model/loader.h"
#include "server/rpc/describe.h"
#include "server/rpc/handlers.h"
#include "server/rpc/unary_handler.h"

namespace qlinear {
namespace {

void DescribeModel(const Model& model, v1::ModelInfo& info) {
  info.set_name(model.name());
  info.set_path(model.path());
  info.set_layers(std::ssize(model.layers()));
  info.set_bytes(model.bytes());
}

v1::ListLayersResponse ListLayers(Rpc& rpc, const v1::ListLayersRequest& request) {
  const Backend& backend = rpc.server().backend;
  const ModelHandle model = rpc.server().registry.Get(request.model());
  v1::ListLayersResponse response;
  response.set_model(model->name());
  response.set_device(backend.device());
  DescribeOrigin(*model, *response.mutable_origin());
  for (const Layer& layer : model->layers()) {
    v1::LayerInfo& info = *response.add_layers();
    info.set_name(layer.name);
    info.set_out_features(layer.out_features());
    info.set_in_features(layer.in_features());
    info.set_format(layer.format);
    info.set_bytes(layer.bytes());
    info.set_has_bias(layer.has_bias());
    info.set_kernel(layer.KernelName(backend.tile_order()));
    info.set_quantization_error(layer.quantization_error);
    if (model->shard().count == 1 || layer.weights == nullptr) continue;
    DescribeIntervals(layer.slice.rows, *info.mutable_shard_rows());
    DescribeIntervals(layer.slice.columns, *info.mutable_shard_columns());
  }
  for (const Block& block : model->blocks()) {
    v1::BlockInfo& info = *response.add_blocks();
    info.set_name(block.name);
    info.set_out_features(block.out_features());
    info.set_in_features(block.in_features());
    info.set_intermediate_features(block.intermediate_features());
    info.set_experts(block.routed ? static_cast<int>(block.mlps.size()) : 0);
    info.set_gated(block.gating != Gating::kNone);
    info.set_activation(block.FormulaName());
  }
  return response;
}

v1::LoadModelResponse Load(Rpc& rpc, const v1::LoadModelRequest& request) {
  const Context& server = rpc.server();
  if (server.model_root.folder().empty()) {
    Fail(Code::kFailedPrecondition, "LoadModel is off, because the server has no --model-root");
  }
  Require(!request.path().empty() && request.path().find('\0') == std::string::npos,
          "expected a path under the model root, found {}", Quoted(request.path()));
  LoadOptions options{.name = request.name(),
                      .path = server.model_root.folder() / request.path(),
                      .layers = request.layers(),
                      .quantize = request.quantize(),
                      .shard = server.shard,
                      .root = server.model_root,
                      // The other cores go on serving.
                      .threads = CeilDiv(3 * UsableCores(), 4),
                      .cancelled = [&] { return rpc.cancelled() || server.stopping(); }};
  if (request.has_keep_dense()) options.keep_dense = request.keep_dense();

  v1::LoadModelResponse response;
  const absl::Status status = server.engine.Guard([&] {
    DescribeModel(*server.registry.Put(LoadModel(options, server.backend)),
                  *response.mutable_model());
  });
  if (!status.ok()) Log(Level::kWarning, "load failed", {{"cause", MessageOf(status)}});
  ThrowIfError(status);
  return response;
}

v1::UnloadModelResponse Unload(Rpc& rpc, const v1::UnloadModelRequest& request) {
  rpc.server().registry.Remove(request.name());
  Log(Level::kInfo, "unloaded", {{"model", request.name()}});
  return {};
}

v1::ListModelsResponse ListModels(Rpc& rpc, const v1::ListModelsRequest& /*request*/) {
  v1::ListModelsResponse response;
  for (const ModelHandle& model : rpc.server().registry.List()) {
    DescribeModel(*model, *response.add_models());
  }
  return response;
}

}  // namespace

std::unique_ptr<Handler> HandleListLayers(Rpc& rpc) {
  return AnswerWith(rpc, ListLayers, &rpc.server().clerk);
}
std::unique_ptr<Handler> HandleListModels(Rpc& rpc) {
  return AnswerWith(rpc, ListModels, &rpc.server().clerk);
}
std::unique_ptr<Handler> HandleLoadModel(Rpc& rpc) {
  return AnswerWith(rpc, Load, &rpc.server().loader);
}
std::unique_ptr<Handler> HandleUnloadModel(Rpc& rpc) {
  return AnswerWith(rpc, Unload, &rpc.server().loader);
}

}  // namespace qlinear
