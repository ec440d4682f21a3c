#include "server/ops/operands.h"

#include "base/error.h"
#include "server/ops/describe.h"

namespace qlinear {

std::optional<Activation> ReadActivation(v1::Activation activation) {
  switch (activation) {
    case v1::ACTIVATION_UNSPECIFIED: return std::nullopt;
    case v1::ACTIVATION_IDENTITY: return Activation::kIdentity;
    case v1::ACTIVATION_RELU: return Activation::kRelu;
    case v1::ACTIVATION_GELU: return Activation::kGelu;
    case v1::ACTIVATION_GELU_TANH: return Activation::kGeluTanh;
    case v1::ACTIVATION_SILU: return Activation::kSilu;
    case v1::ACTIVATION_QUICK_GELU: return Activation::kQuickGelu;
    case v1::ACTIVATION_RELU2: return Activation::kRelu2;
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

FloatType ReadInput(const v1::Tensor& input, std::span<const uint8_t> data,
                    v1::DataType output_dtype, Call& call) {
  Operation& operation = call.operation;
  const std::optional<FloatType> type = FromWire(input.dtype());
  Require(type.has_value(), "expected an input of F16, BF16, F32 or F8_E4M3, found type {}",
          static_cast<int>(input.dtype()));
  const bool is_fp8 = type == FloatType::kE4M3;
  operation.input_type = *type;
  const FloatType wanted = ReadOutputType(output_dtype, is_fp8 ? FloatType::kF16 : *type);
  operation.output_type = call.model->shard().count > 1 ? FloatType::kF32 : wanted;

  const int columns = operation.in_features;
  Require(input.shape_size() == 2, "expected an input of shape [M, {}], found {} dimensions",
          columns, input.shape_size());
  const int64_t rows = input.shape(0);
  Require(rows > 0 && input.shape(1) == columns,
          "expected an input of shape [M, {}] with M of 1 or more, found {}", columns,
          input.shape());
  const auto bytes = std::ssize(data);
  Require(bytes % operation.input_bytes() == 0 && bytes / operation.input_bytes() == rows,
          "expected {} rows of {} bytes for an input of {} {}, found {} bytes", rows,
          operation.input_bytes(), NameOf(*type), input.shape(), bytes);
  Require(input.row_scales_size() == (is_fp8 ? rows : 0),
          "expected {} row_scales for {} rows of {}, found {}", is_fp8 ? rows : 0, rows,
          NameOf(*type), input.row_scales_size());
  call.rows = static_cast<int>(rows);
  call.input = data.data();
  call.row_scales = {input.row_scales().data(),
                     input.row_scales().data() + input.row_scales_size()};
  return wanted;
}

void AddOutput(int width, std::span<const Interval> columns, FloatType wanted, Call& call,
               v1::Tensor& output) {
  int held = 0;
  for (const Interval& interval : columns) held += interval.count;
  call.operation.out_features.push_back(held);
  Describe(output, call.operation.output_type, call.rows, held);
  if (call.model->shard().count > 1) DescribePart(width, columns, wanted, output);
}

}  // namespace qlinear
