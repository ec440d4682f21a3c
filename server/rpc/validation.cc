#include "server/rpc/validation.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>

#include "proto/wire.h"
#include "server/rpc/describe.h"

namespace qlinear {
namespace {

std::optional<Activation> ReadActivation(v1::Activation activation) {
  switch (activation) {
    case v1::ACTIVATION_UNSPECIFIED: return std::nullopt;
    case v1::ACTIVATION_IDENTITY: return Activation::kIdentity;
    case v1::ACTIVATION_RELU: return Activation::kRelu;
    case v1::ACTIVATION_GELU: return Activation::kGelu;
    case v1::ACTIVATION_GELU_TANH: return Activation::kGeluTanh;
    case v1::ACTIVATION_SILU: return Activation::kSilu;
    default:
      Fail(Code::kInvalidArgument, "expected an activation from 0 to {}, found {}",
           static_cast<int>(v1::Activation_MAX), static_cast<int>(activation));
  }
}

FloatType ReadOutputType(v1::DataType wanted, FloatType if_unset) {
  if (wanted == v1::DATA_TYPE_UNSPECIFIED) return if_unset;
  const std::optional<FloatType> type = FromWire(wanted);
  Require(type && type != FloatType::kE4M3, "expected an output of F16, BF16 or F32, found type {}",
          static_cast<int>(wanted));
  return *type;
}

// Everything but the count of rows, which has its limit once the operation is known.
int64_t ReadInput(const v1::Tensor& input, v1::DataType output_dtype, Call& call) {
  Operation& operation = call.operation;
  const std::optional<FloatType> type = FromWire(input.dtype());
  Require(type.has_value(), "expected an input of F16, BF16, F32 or F8_E4M3, found type {}",
          static_cast<int>(input.dtype()));
  const bool is_fp8 = type == FloatType::kE4M3;
  operation.input_type = *type;
  operation.output_type = ReadOutputType(output_dtype, is_fp8 ? FloatType::kF16 : *type);

  const int columns = operation.in_features();
  Require(input.shape_size() == 2, "expected an input of shape [M, {}], found {} dimensions",
          columns, input.shape_size());
  const int64_t rows = input.shape(0);
  Require(rows > 0 && input.shape(1) == columns,
          "expected an input of shape [M, {}] with M of 1 or more, found {}", columns,
          input.shape());
  const auto bytes = std::ssize(input.data());
  Require(bytes % operation.input_bytes() == 0 && bytes / operation.input_bytes() == rows,
          "expected {} rows of {} bytes for an input of {} {}, found {} bytes", rows,
          operation.input_bytes(), NameOf(*type), input.shape(), bytes);
  Require(input.row_scales_size() == (is_fp8 ? rows : 0),
          "expected {} row_scales for {} rows of {}, found {}", is_fp8 ? rows : 0, rows,
          NameOf(*type), input.row_scales_size());
  call.input = reinterpret_cast<const uint8_t*>(input.data().data());
  call.row_scales = {input.row_scales().data(),
                     input.row_scales().data() + input.row_scales_size()};
  return rows;
}

int64_t ReadGemv(const v1::GemvRequest& request, Call& call) {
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
  call.operation.formula = {ReadActivation(request.activation()).value_or(Activation::kIdentity)};
  return ReadInput(request.input(), request.output_dtype(), call);
}

GateFormula ChooseFormula(const Block& block, std::optional<Activation> asked) {
  if (!asked) {
    Require(block.formula.has_value(),
            "expected an activation, because the formula of {:?} is unknown for this type of model",
            block.name);
    return *block.formula;
  }
  Require(!block.formula || block.formula->clamp == 0,
          "expected no activation, because {:?} is a clamped SwiGLU", block.name);
  return {*asked};
}

void ReadRouting(const v1::FeedForwardRequest& request, int64_t rows, Call& call) {
  const Block& block = *call.operation.block;
  const auto& ids = request.expert_ids();
  const auto& weights = request.expert_weights();
  if (!block.routed) {
    Require(ids.empty() && weights.empty(),
            "expected no expert_ids or expert_weights for the plain MLP {:?}, found {} and {}",
            block.name, ids.size(), weights.size());
    return;
  }
  Require(!ids.empty() && ids.size() % rows == 0 && weights.size() == ids.size(),
          "expected top-k expert_ids and expert_weights for each of {} rows, found {} and {}", rows,
          ids.size(), weights.size());
  call.operation.top_k = static_cast<int>(ids.size() / rows);
  if (call.operation.top_k > kMaxTermsPerRow) {
    Fail(Code::kResourceExhausted, "the limit is {} experts for a row, found {}", kMaxTermsPerRow,
         call.operation.top_k);
  }
  for (const int32_t id : ids) {
    Require(id >= 0 && id < std::ssize(block.mlps), "expected expert_ids from 0 to {}, found {}",
            block.mlps.size() - 1, id);
  }
  call.expert_ids = {ids.data(), ids.data() + ids.size()};
  call.expert_weights = {weights.data(), weights.data() + weights.size()};
}

int64_t ReadFeedForward(const v1::FeedForwardRequest& request, Call& call) {
  const Block& block = call.model->GetBlock(request.block());
  call.operation.block = &block;
  call.operation.formula = ChooseFormula(block, ReadActivation(request.activation()));
  const int64_t rows = ReadInput(request.input(), request.output_dtype(), call);
  ReadRouting(request, rows, call);
  return rows;
}

}  // namespace

void PrepareCall(const v1::Call& request, const Registry& registry, int64_t max_bytes, Call& call,
                 v1::Result& result) {
  const bool is_gemv = request.has_gemv();
  Require(is_gemv || request.has_feed_forward(),
          "expected a gemv or a feed_forward, found neither");
  call.model = registry.Get(ModelOf(request), request.fingerprint());
  const int64_t rows =
      is_gemv ? ReadGemv(request.gemv(), call) : ReadFeedForward(request.feed_forward(), call);

  Operation& operation = call.operation;
  const FloatType wanted_type = operation.output_type;
  const bool is_part = call.model->shard().count > 1;
  // Parts may have to be added first, so rounding and the activation are the client's to do.
  if (is_part) operation.output_type = FloatType::kF32;
  if (is_part && is_gemv) operation.formula = {};

  const int64_t max_rows =
      std::min({int64_t{kMaxRows}, kMaxReplyBytes / std::max<int64_t>(operation.reply_bytes(), 1),
                max_bytes / (operation.input_bytes() + operation.reply_bytes())});
  if (rows > max_rows) {
    result.set_max_rows(max_rows);
    Fail(Code::kResourceExhausted, "the limit is {} rows for a reply of {} bytes a row, found {}",
         max_rows, operation.reply_bytes(), rows);
  }
  call.rows = static_cast<int>(rows);

  for (int i = 0; i < operation.output_count(); ++i) {
    v1::Tensor& output = is_gemv ? *result.mutable_gemv()->add_outputs()
                                 : *result.mutable_feed_forward()->mutable_output();
    Describe(output, operation.output_type, rows, operation.out_features(i));
    call.outputs.push_back(output.mutable_data());
    if (!is_part) continue;
    const int width =
        is_gemv ? operation.layers[i]->out_features() : operation.block->out_features();
    DescribePart(
        width,
        is_gemv ? operation.layers[i]->slice.rows : Intervals{{0, operation.out_features(i)}},
        wanted_type, output);
  }
  DescribeOrigin(*call.model, is_gemv ? *result.mutable_gemv()->mutable_origin()
                                      : *result.mutable_feed_forward()->mutable_origin());
}

RowRange PrepareDequantize(const v1::DequantizeRequest& request, const Registry& registry,
                           uint64_t fingerprint) {
  RowRange range{.model = registry.Get(request.model(), fingerprint)};
  range.layer = &range.model->GetLayer(request.layer());
  range.type = ReadOutputType(request.dtype(), FloatType::kF32);
  const int rows = range.layer->out_features();
  Require(request.first_row() >= 0 && request.first_row() < rows,
          "expected a first_row from 0 to {}, found {}", rows - 1, request.first_row());
  const auto first = static_cast<int>(request.first_row());
  Require(request.row_count() >= 0 && request.row_count() <= rows - first,
          "expected a row_count from 0 to {}, found {}", rows - first, request.row_count());
  range.total_rows =
      request.row_count() == 0 ? rows - first : static_cast<int>(request.row_count());

  int held = 0;
  for (const Interval& interval : range.layer->slice.rows) {
    const int begin = std::max(interval.first, first);
    const int end = std::min(interval.first + interval.count, first + range.total_rows);
    if (begin < end) range.pieces.push_back({begin, held + begin - interval.first, end - begin});
    held += interval.count;
  }
  return range;
}

}  // namespace qlinear
