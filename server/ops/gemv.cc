// activation(x · Wᵀ + bias), for one or more layers that share the input.
#include <algorithm>

#include "base/error.h"
#include "server/engine/pass.h"
#include "server/ops/describe.h"
#include "server/ops/operands.h"
#include "server/ops/ops.h"

namespace qlinear {
namespace {

// A shard's part of a down projection takes only some of the input's columns.
InputRows InputFor(const Layer& layer, Pass& pass) {
  const InputRows& whole = pass.input();
  if (layer.slice.has_all_columns()) return whole;
  const int64_t size = SizeOf(whole.type);
  InputRows part = whole;
  part.pitch = RoundUp(layer.held_columns(), kInputAlignment);
  uint8_t* data = pass.lane().shared().Take(whole.count * size * part.pitch);
  part.data = data;
  for (int row = 0; row < whole.count; ++row) {
    uint8_t* to = data + row * size * part.pitch;
    for (const auto [first, count] : layer.slice.columns)
      to = std::copy_n(whole.RowData(row) + first * size, count * size, to);
  }
  return part;
}

void Lower(Pass& pass) {
  const Operation& operation = pass.operation();
  for (size_t i = 0; i < operation.layers.size(); ++i) {
    const Layer& layer = *operation.layers[i];
    if (layer.weights == nullptr) continue;
    pass.Multiply(0, layer, InputFor(layer, pass), pass.output(i), operation.formula.activation);
  }
}

void ReadLayers(const v1::GemvRequest& request, Call& call) {
  Require(request.layers_size() > 0, "expected at least one layer, found none");
  if (request.layers_size() > kMaxLayersPerCall) {
    Fail(Code::kResourceExhausted, "the limit is {} layers in a call, found {}", kMaxLayersPerCall,
         request.layers_size());
  }
  auto& layers = call.operation.layers;
  for (const std::string& name : request.layers()) {
    layers.push_back(&call.model->GetLayer(name));
    Require(layers.back()->in_features() == layers.front()->in_features(),
            "expected layers with the same K, found {} in {:?} and {} in {:?}",
            layers.front()->in_features(), layers.front()->name, layers.back()->in_features(),
            name);
  }
}

}  // namespace

void PrepareGemv(const v1::GemvRequest& request, std::span<const uint8_t> input, Call& call,
                 v1::GemvResponse& response) {
  ReadLayers(request, call);
  Operation& operation = call.operation;
  operation.lower = Lower;
  operation.in_features = operation.layers.front()->in_features();
  const std::optional<Activation> activation = ReadActivation(request.activation());
  // Shards' parts may have to be added first, so there the activation is the client's to apply.
  if (activation && call.model->shard().count == 1) operation.formula = {*activation};
  const FloatType wanted = ReadInput(request.input(), input, request.output_dtype(), call);

  for (const Layer* layer : operation.layers) {
    AddOutput(layer->out_features(), layer->slice.rows, wanted, call, *response.add_outputs());
    operation.multiply_adds += int64_t{layer->held_rows()} * operation.in_features;
    operation.scratch_bytes += layer->scratch_per_row() + kProductOverhead;
    operation.shared_bytes += kProductOverhead;
    if (!layer->slice.has_all_columns()) operation.shared_bytes += operation.input_bytes();
  }
  DescribeOrigin(*call.model, *response.mutable_origin());
}

}  // namespace qlinear
