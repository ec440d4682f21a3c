#include "client/frontends/ggml/executor.h"

#include <ggml-impl.h>

#include <cstring>
#include <future>
#include <map>
#include <ranges>

#include "base/error.h"
#include "client/frontends/ggml/weights.h"
#include "proto/messages.h"

namespace qlinear::ggml {
namespace {

Client& TheClient() { return Weights::Get().remote().client; }

template <typename Request>
Request NewRequest() {
  Request request;
  request.set_model(Weights::Get().remote().catalog.listing().model());
  return request;
}

template <typename T>
T& At(const ggml_tensor& tensor, int64_t i0, int64_t i1, int64_t i2 = 0, int64_t i3 = 0) {
  const size_t* step = tensor.nb;
  return *reinterpret_cast<T*>(static_cast<char*>(tensor.data) + i0 * step[0] + i1 * step[1] +
                               i2 * step[2] + i3 * step[3]);
}

// Counted over all dimensions but the first.
std::span<float> RowOf(const ggml_tensor& tensor, int64_t row) {
  const int64_t* sides = tensor.ne;
  const int64_t matrix = row / sides[1];
  return {&At<float>(tensor, 0, row % sides[1], matrix % sides[2], matrix / sides[2]),
          static_cast<size_t>(sides[0])};
}

void AppendRow(const ggml_tensor& tensor, int64_t row, std::string& to) {
  const std::span values = RowOf(tensor, row);
  to.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

void Store(std::span<const uint8_t> data, ggml_tensor& result) {
  Require(data.size() == ggml_nbytes(&result), "the reply for {} has another size", result.name);
  std::memcpy(result.data, data.data(), data.size());
}

}  // namespace

Executor::Executor() : cpu_(ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, nullptr)) {
  Require(cpu_ != nullptr, "ggml has no CPU back end");
  ggml_backend_reg_t cpu = ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu_.get()));
  reinterpret_cast<ggml_backend_set_n_threads_t>(
      ggml_backend_reg_get_proc_address(cpu, "ggml_backend_set_n_threads"))(cpu_.get(), 1);
}

void Executor::Compute(const ggml_cgraph& graph) {
  Weights::Get().ExpectIntact();
  // A block is recognised from its end.
  absl::InlinedVector<std::pair<int, std::optional<BlockCall>>, 4> steps;
  for (int index = graph.n_nodes - 1; index >= 0; --index) {
    const ggml_tensor* node = graph.nodes[index];
    if (IsView(node) || ggml_is_empty(node) || (node->flags & GGML_TENSOR_FLAG_COMPUTE) == 0)
      continue;
    const auto& [last, block] = steps.emplace_back(index, BlockEndingAt(graph, index));
    if (block) index = block->first_node;
  }
  for (const auto& [index, block] : std::views::reverse(steps)) {
    ggml_tensor& node = *graph.nodes[index];
    const ServedWeight* weight = WeightOfProduct(&node);
    if (block) {
      RunBlock(*block, node);
    } else if (weight == nullptr) {
      RunOnCpu(graph, index);
    } else if (node.op == GGML_OP_MUL_MAT) {
      RunProduct(*weight, node);
    } else {
      RunRoutedProduct(*weight, node);
    }
  }
}

void Executor::RunBlock(const BlockCall& call, ggml_tensor& result) {
  auto request = NewRequest<v1::FeedForwardRequest>();
  request.set_block(call.block->name());
  request.set_activation(call.activation);
  *request.mutable_clamp() = call.clamp;
  for (int64_t token = 0; call.ids != nullptr && token < call.ids->ne[1]; ++token) {
    for (int slot = 0; slot < call.top_k; ++slot) {
      request.add_expert_ids(At<int32_t>(*call.ids, slot, token));
      request.add_expert_weights(At<float>(*call.weights, 0, slot, token));
    }
  }
  const std::span input = Describe(*call.input, *request.mutable_input());
  Store(ValueOf(TheClient().FeedForwardInPlace(request, input)).data.at(0).bytes, result);
}

void Executor::RunProduct(const ServedWeight& weight, ggml_tensor& product) {
  auto request = NewRequest<v1::GemvRequest>();
  request.add_layers(weight.stored->layers(0));
  const std::span input = Describe(*product.src[1], *request.mutable_input());
  Store(ValueOf(shared_inputs_.Multiply(TheClient(), std::move(request), input)).bytes, product);
  for (int64_t row = 0; row < ggml_nrows(&product); ++row)
    UndoBiasAndScale(weight, 0, RowOf(product, row));
}

// One call for each expert, all at once.
void Executor::RunRoutedProduct(const ServedWeight& weight, ggml_tensor& product) {
  const ggml_tensor& input = *product.src[1];
  const ggml_tensor& ids = *product.src[2];
  const int64_t top_k = ids.ne[0];
  std::map<int32_t, std::vector<int64_t>> rows_of;
  for (int64_t row = 0; row < ggml_nrows(&product); ++row)
    rows_of[At<int32_t>(ids, row % top_k, row / top_k)].push_back(row);

  std::vector<std::future<absl::StatusOr<v1::GemvResponse>>> replies;
  for (const auto& [expert, rows] : rows_of) {
    Require(expert >= 0 && expert < weight.stored->layers_size(), "{} has no expert {}",
            weight.stored->name(), expert);
    auto request = NewRequest<v1::GemvRequest>();
    request.add_layers(weight.stored->layers(expert));
    v1::Tensor& x = *request.mutable_input();
    qlinear::Describe(x, FloatType::kF32, std::ssize(rows), input.ne[0]);
    for (const int64_t row : rows)
      AppendRow(input, row / top_k * input.ne[1] + row % top_k % input.ne[1], *x.mutable_data());
    auto reply = std::make_shared<std::promise<absl::StatusOr<v1::GemvResponse>>>();
    replies.push_back(reply->get_future());
    TheClient().Gemv(request, {}, [reply](auto outcome) { reply->set_value(std::move(outcome)); });
  }

  for (auto reply = replies.begin(); const auto& [expert, rows] : rows_of) {
    const v1::GemvResponse response = ValueOf((reply++)->get());
    Require(response.outputs_size() == 1 &&
                response.outputs(0).data().size() == rows.size() * product.nb[1],
            "the reply for {} has another size", product.name);
    for (const char* values = response.outputs(0).data().data(); const int64_t row : rows) {
      std::memcpy(RowOf(product, row).data(), values, product.nb[1]);
      values += product.nb[1];
      UndoBiasAndScale(weight, expert, RowOf(product, row));
    }
  }
}

void Executor::RunOnCpu(const ggml_cgraph& graph, int index) {
  ggml_cgraph alone = graph;
  alone.nodes += index;
  alone.n_nodes = 1;
  Require(ggml_backend_graph_compute(cpu_.get(), &alone) == GGML_STATUS_SUCCESS,
          "the CPU failed to compute {}", graph.nodes[index]->name);
}

std::span<const uint8_t> Executor::Describe(const ggml_tensor& input, v1::Tensor& tensor) {
  qlinear::Describe(tensor, FloatType::kF32, ggml_nrows(&input), input.ne[0]);
  if (ggml_is_contiguous(&input)) return BytesOf(input);
  gathered_.clear();
  for (int64_t row = 0; row < ggml_nrows(&input); ++row) AppendRow(input, row, gathered_);
  return AsBytes(gathered_);
}

void Executor::UndoBiasAndScale(const ServedWeight& weight, int layer, std::span<float> row) {
  if (!weight.scales.empty()) {
    for (float& value : row) value /= weight.scales[layer];
  }
  if (weight.bias == nullptr) return;
  const std::string& name = weight.stored->layers(layer);
  std::vector<float>& bias = biases_[name];
  if (bias.empty()) {
    auto request = NewRequest<v1::GemvRequest>();
    request.add_layers(name);
    const std::vector<float> zeros(*weight.stored->shape().rbegin());
    *request.mutable_input() = MakeTensor(zeros, 1, v1::DATA_TYPE_F32);
    bias = ValuesOf(ValueOf(TheClient().Gemv(request)).outputs().at(0));
  }
  Require(bias.size() == row.size(), "the reply for {} has another size", name);
  std::ranges::transform(row, bias, row.begin(), std::minus());
}

}  // namespace qlinear::ggml
