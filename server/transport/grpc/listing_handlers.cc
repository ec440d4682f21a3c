// The RPCs that describe models. None runs on an event loop's thread.
#include "server/ops/describe.h"
#include "server/transport/grpc/handlers.h"
#include "server/transport/grpc/unary_handler.h"

namespace qlinear {
namespace {

void DescribeTensors(const Model& model, v1::ListLayersResponse& response) {
  absl::flat_hash_map<const Layer*, const Block*> block_of;
  for (const Block& block : model.blocks()) {
    for (const Mlp& mlp : block.mlps) {
      for (const Layer* layer : {mlp.gate, mlp.up, mlp.down}) block_of[layer] = &block;
    }
  }
  for (const SampledTensor& tensor : model.tensors()) {
    v1::StoredTensor& info = *response.add_tensors();
    info.set_name(tensor.name);
    info.set_dtype(tensor.dtype);
    info.mutable_shape()->Add(tensor.shape.begin(), tensor.shape.end());
    info.set_file(tensor.file);
    info.set_offset(tensor.offset);
    info.set_bytes(tensor.bytes);
    info.set_sample(tensor.sample);
    for (const int index : tensor.layers) {
      const Layer& layer = model.layers()[index];
      info.add_layers(layer.name);
      if (const Block* block = block_of[&layer]) info.set_block(block->name);
    }
  }
}

v1::ListLayersResponse ListLayers(Rpc& rpc, const v1::ListLayersRequest& request) {
  const Backend& backend = rpc.server().backend;
  const ModelHandle model = rpc.server().registry.Get(request.model(), rpc.fingerprint());
  v1::ListLayersResponse response;
  response.set_model(model->name());
  response.set_device(backend.device());
  DescribeOrigin(*model, *response.mutable_origin());
  response.set_loaded_at(model->loaded_at());
  if (request.with_tensors()) DescribeTensors(*model, response);
  if (request.brief()) return response;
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
    info.set_intermediate_features(block.width);
    info.set_experts(block.routed ? static_cast<int>(block.mlps.size()) : 0);
    info.set_gated(block.gating != Gating::kNone);
    info.set_activation(block.FormulaName());
    const Mlp& first = block.mlps.front();
    for (const Layer* layer : {first.gate, first.up, first.down}) {
      if (layer != nullptr) info.add_layers(layer->name);
    }
    const auto [kind, limit, alpha] = block.formula.value_or(GateFormula()).clamp;
    if (kind == ClampKind::kNone) continue;
    v1::Clamp& clamp = *info.mutable_clamp();
    clamp.set_kind(static_cast<v1::ClampKind>(v1::CLAMP_KIND_NONE + static_cast<int>(kind)));
    clamp.set_limit(limit);
    clamp.set_alpha(alpha);
  }
  return response;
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

}  // namespace qlinear
