#include "qlinear/tensor.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "proto/messages.h"

namespace qlinear {
namespace {

FloatType RequireType(v1::DataType dtype) {
  const std::optional<FloatType> type = FromWire(dtype);
  if (!type) throw std::invalid_argument("a tensor needs a dtype");
  return *type;
}

std::vector<float> ScaleRowsToFp8(std::span<const float> values, int64_t columns,
                                  v1::Tensor& tensor) {
  constexpr float kLargestE4M3 = 448;
  std::vector<float> scaled(values.begin(), values.end());
  for (size_t first = 0; first < scaled.size(); first += columns) {
    const std::span<float> row = std::span(scaled).subspan(first, columns);
    float scale = std::numeric_limits<float>::min();
    for (const float value : row) scale = std::max(scale, std::abs(value) / kLargestE4M3);
    for (float& value : row) value /= scale;
    tensor.add_row_scales(scale);
  }
  return scaled;
}

}  // namespace

v1::Tensor MakeTensor(std::span<const float> values, int64_t rows, v1::DataType dtype) {
  const FloatType type = RequireType(dtype);
  if (rows <= 0 || std::ssize(values) % rows != 0) {
    throw std::invalid_argument("the values do not make whole rows");
  }
  v1::Tensor tensor;
  const int64_t columns = std::ssize(values) / rows;
  Describe(tensor, type, rows, columns);
  std::string& data = *tensor.mutable_data();
  data.resize(values.size() * SizeOf(type));
  if (type == FloatType::kE4M3) {
    Narrow(ScaleRowsToFp8(values, columns, tensor), type, data.data());
  } else {
    Narrow(values, type, data.data());
  }
  return tensor;
}

std::vector<float> ValuesOf(const v1::Tensor& tensor) {
  const FloatType type = RequireType(tensor.dtype());
  std::vector<float> values(tensor.data().size() / SizeOf(type));
  Widen(type, tensor.data().data(), values);
  const size_t rows = tensor.row_scales_size();
  for (size_t i = 0; rows > 0 && i < values.size(); ++i) {
    values[i] *= tensor.row_scales(static_cast<int>(i * rows / values.size()));
  }
  return values;
}

}  // namespace qlinear
