// The commands that compute with a model.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "client/cli/commands.h"
#include "client/cli/load_generator.h"
#include "client/cli/tensor_file.h"
#include "proto/wire.h"

namespace qlinear {
namespace {

// The API takes matrices, so all dimensions but the last become rows.
class Input {
 public:
  explicit Input(const Arguments& arguments)
      : arguments_(arguments), stored_(ReadTensorFile(arguments.input, arguments.tensor)) {}

  template <typename Request>
  Request ToRequest() const {
    Request request;
    request.set_model(arguments_.model);
    request.set_activation(arguments_.activation);
    request.set_output_dtype(arguments_.output_dtype);
    *request.mutable_input() = ToMatrix();
    return request;
  }

  v1::Tensor WithLeadingDimensions(v1::Tensor output) const {
    const int64_t columns = output.shape(1);
    *output.mutable_shape() = stored_.shape();
    *output.mutable_shape()->rbegin() = columns;
    return output;
  }

 private:
  v1::Tensor ToMatrix() const {
    const auto& shape = stored_.shape();
    const int64_t rows = std::reduce(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies());
    if (arguments_.input_dtype == v1::DATA_TYPE_UNSPECIFIED) {
      v1::Tensor matrix = stored_;
      Describe(matrix, FromWire(stored_.dtype()).value(), rows, *shape.rbegin());
      return matrix;
    }
    const std::vector<float> values = ValuesOf(stored_);
    v1::Tensor rounded = MakeTensor(values, rows, arguments_.input_dtype);
    Require(CountFinite(ValuesOf(rounded)) >= CountFinite(values),
            "{}: a value is too large for --input-dtype", arguments_.input);
    return rounded;
  }

  const Arguments& arguments_;
  v1::Tensor stored_;
};

void PrintCorner(const std::string& name, const v1::Tensor& tensor) {
  constexpr int64_t kShown = 8;
  const std::vector<float> values = ValuesOf(tensor);
  const int64_t columns = *tensor.shape().rbegin();
  const int64_t rows = std::ssize(values) / columns;
  fmt::print("{} {}\n", Printable(name), tensor.shape());
  for (int64_t row = 0; row < std::min(rows, kShown); ++row) {
    const auto shown = std::span(values).subspan(row * columns, std::min(columns, kShown));
    fmt::print("{:11.5g}{}\n", fmt::join(shown, " "), columns > kShown ? " ..." : "");
  }
  if (rows > kShown) fmt::print("{:>11}\n", "...");
}

void Deliver(const Arguments& arguments, const NamedTensors& tensors) {
  if (!arguments.output.empty()) return WriteTensorFile(arguments.output, tensors);
  for (const auto& [name, tensor] : tensors) PrintCorner(name, tensor);
}

// ‖y − x·Wᵀ‖ / ‖x·Wᵀ‖ over the first rows of W. An input row of zeros gives the bias.
double Disagreement(Client& client, const std::string& model, const v1::LayerInfo& layer) {
  constexpr int64_t kBatch = 4;
  const int64_t rows = std::min<int64_t>(layer.out_features(), 1024);
  const int64_t columns = layer.in_features();
  v1::DequantizeRequest some_rows;
  some_rows.set_model(model);
  some_rows.set_layer(layer.name());
  some_rows.set_row_count(rows);
  const std::vector<float> weights = ValuesOf(ValueOf(client.Dequantize(some_rows)));

  std::mt19937 random(columns);
  v1::GemvRequest request = RandomCall(layer, {model, kBatch}, random).gemv();
  request.set_output_dtype(v1::DATA_TYPE_F32);
  std::fill_n(request.mutable_input()->mutable_data()->begin(), 2 * columns, 0);
  const std::vector<float> x = ValuesOf(request.input());
  const std::vector<float> y = ValuesOf(ValueOf(client.Gemv(request)).outputs(0));

  double error = 0;
  double size = 0;
  for (int64_t m = 1; m < kBatch; ++m) {
    for (int64_t n = 0; n < rows; ++n) {
      double expected = y[n];
      for (int64_t k = 0; k < columns; ++k)
        expected += double{x[m * columns + k]} * weights[n * columns + k];
      error += std::pow(y[m * layer.out_features() + n] - expected, 2);
      size += expected * expected;
    }
  }
  return error == 0 ? 0 : std::sqrt(error / size);
}

}  // namespace

void GemvCommand(const Arguments& arguments) {
  const Input input(arguments);
  auto request = input.ToRequest<v1::GemvRequest>();
  request.mutable_layers()->Add(arguments.layers.begin(), arguments.layers.end());
  const v1::GemvResponse response = ValueOf(Client(arguments.client).Gemv(request));
  NamedTensors outputs;
  for (const v1::Tensor& output : response.outputs()) {
    outputs.emplace_back(arguments.layers.at(outputs.size()), input.WithLeadingDimensions(output));
  }
  Deliver(arguments, outputs);
}

void FeedForwardCommand(const Arguments& arguments) {
  const Input input(arguments);
  auto request = input.ToRequest<v1::FeedForwardRequest>();
  request.set_block(arguments.block);
  request.mutable_clamp()->set_kind(arguments.clamp);
  request.mutable_clamp()->set_limit(arguments.limit);
  request.mutable_clamp()->set_alpha(arguments.alpha);
  Require(CountFinite(arguments.expert_weights) == std::ssize(arguments.expert_weights),
          "expected --expert-weights that are finite in F32");
  request.mutable_expert_ids()->Add(arguments.expert_ids.begin(), arguments.expert_ids.end());
  request.mutable_expert_weights()->Add(arguments.expert_weights.begin(),
                                        arguments.expert_weights.end());
  const v1::FeedForwardResponse response = ValueOf(Client(arguments.client).FeedForward(request));
  Deliver(arguments, {{arguments.block, input.WithLeadingDimensions(response.output())}});
}

void DequantizeCommand(const Arguments& arguments) {
  v1::DequantizeRequest request;
  request.set_model(arguments.model);
  request.set_layer(arguments.layers.front());
  request.set_dtype(arguments.output_dtype);
  request.set_first_row(arguments.first_row);
  request.set_row_count(arguments.row_count);
  NamedTensors weights;
  weights.emplace_back(request.layer(), ValueOf(Client(arguments.client).Dequantize(request)));
  Deliver(arguments, weights);
}

void VerifyCommand(const Arguments& arguments) {
  constexpr double kTolerance = 2e-5;
  constexpr int kSample = 8;
  Client client(arguments.client);
  const v1::ListLayersResponse listing = ValueOf(client.ListLayers(arguments.model));
  std::vector<v1::LayerInfo> layers = Named(listing.layers(), arguments.layers);
  if (layers.empty()) {
    layers.assign(listing.layers().begin(),
                  listing.layers().begin() + std::min(kSample, listing.layers_size()));
  }
  bool agree = true;
  for (const v1::LayerInfo& layer : layers) {
    const double error = Disagreement(client, listing.model(), layer);
    agree &= error <= kTolerance;
    fmt::print("{:.1e}  {:<20} {}\n", error, Printable(layer.format()), Printable(layer.name()));
  }
  if (!agree) Fail(Code::kDataLoss, "Gemv and Dequantize differ by more than {}", kTolerance);
  fmt::print("Gemv agrees with Dequantize within {} on {}\n", kTolerance,
             Printable(listing.device()));
}

}  // namespace qlinear
