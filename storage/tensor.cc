#include "storage/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "kernels/format/quantized_matrix.h"

namespace qlinear {

std::pair<int64_t, int64_t> Tensor::MatrixShape(std::string_view expected_dtype) const {
  ExpectType(expected_dtype);
  if (shape.size() != 2 || std::ranges::min(shape) < 1 || std::ranges::max(shape) > kMaxFeatures) {
    Refuse("expected a matrix with sides from 1 to {}, found shape {}", kMaxFeatures, shape);
  }
  return {shape[0], shape[1]};
}

const Tensor& Tensor::ExpectType(std::string_view expected) const {
  if (dtype != expected) Refuse("expected type {}, found {}", expected, dtype);
  return *this;
}

const Tensor& Tensor::ExpectShape(const Shape& expected) const {
  if (shape != expected) {
    Refuse("the config and the layer's other tensors call for shape {}, found {}", expected, shape);
  }
  return *this;
}

std::optional<FloatType> Tensor::float_type() const {
  for (const FloatType type : {FloatType::kF16, FloatType::kBF16, FloatType::kF32}) {
    if (dtype == NameOf(type)) return type;
  }
  return std::nullopt;
}

Tensor Tensor::Slice(int64_t index) const {
  const int64_t step = bytes / shape.front();
  return {name, dtype, Shape(shape.begin() + 1, shape.end()), file, offset + index * step, step};
}

Tensor Tensor::Rows(int64_t first, int64_t count) const {
  Tensor rows = Slice(first);
  rows.shape.insert(rows.shape.begin(), count);
  rows.bytes *= count;
  return rows;
}

FloatArray Tensor::ReadAnyFloats() const {
  const std::optional<FloatType> type = float_type();
  if (!type) Refuse("expected type F16, BF16 or F32, found {}", dtype);
  return {*type, Read()};
}

FloatArray Tensor::ExpectFinite(FloatArray values) const {
  if (!AllFinite(values.type, values.bytes.data(), values.size())) {
    Refuse("it holds a NaN or an infinity");
  }
  return values;
}

void AddTensor(Tensor tensor, Tensors& tensors) {
  const std::string name = tensor.name;
  const auto [entry, added] = tensors.try_emplace(name, tensor);
  if (!added) tensor.Refuse("the name is also used in {}", entry->second.file->path().string());
}

std::optional<int64_t> CheckedProduct(const Shape& shape, int64_t factor) {
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(factor, size, &factor)) return std::nullopt;
  }
  return factor;
}

}  // namespace qlinear
