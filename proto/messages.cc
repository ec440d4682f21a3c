#include "proto/messages.h"

#include "base/error.h"
#include "base/memory.h"

namespace qlinear {

std::optional<FloatType> FromWire(v1::DataType type) {
  switch (type) {
    case v1::DATA_TYPE_F16: return FloatType::kF16;
    case v1::DATA_TYPE_BF16: return FloatType::kBF16;
    case v1::DATA_TYPE_F32: return FloatType::kF32;
    case v1::DATA_TYPE_F8_E4M3: return FloatType::kE4M3;
    default: return std::nullopt;
  }
}

v1::DataType ToWire(FloatType type) {
  switch (type) {
    case FloatType::kF16: return v1::DATA_TYPE_F16;
    case FloatType::kBF16: return v1::DATA_TYPE_BF16;
    case FloatType::kF32: return v1::DATA_TYPE_F32;
    case FloatType::kE4M3: return v1::DATA_TYPE_F8_E4M3;
    default: return v1::DATA_TYPE_UNSPECIFIED;
  }
}

uint8_t* Allocate(v1::Tensor& tensor, size_t bytes) {
  std::string& data = *tensor.mutable_data();
  Reserve(data, bytes);
#if _GLIBCXX_RELEASE >= 14
  data.__resize_and_overwrite(bytes, [](char* /*data*/, size_t size) { return size; });
#else
  data.resize(bytes);
#endif
  return reinterpret_cast<uint8_t*>(data.data());
}

void Describe(v1::Tensor& tensor, FloatType type, int64_t rows, int64_t columns) {
  tensor.set_dtype(ToWire(type));
  tensor.clear_shape();
  tensor.add_shape(rows);
  tensor.add_shape(columns);
}

std::string WireMessageOf(const absl::Status& status) {
  constexpr size_t kLongest = 2000;
  return ValidUtf8(MessageOf(status).substr(0, kLongest));
}

void SetStatus(v1::Result& result, const absl::Status& status) {
  result.clear_response();
  result.set_code(status.raw_code());
  result.set_message(WireMessageOf(status));
}

absl::Status StatusOf(const v1::Result& result) {
  return {static_cast<Code>(result.code()), result.message()};
}

absl::InlinedVector<v1::Tensor*, 4> OutputsOf(v1::Result& result) {
  if (result.has_feed_forward()) return {result.mutable_feed_forward()->mutable_output()};
  if (!result.has_gemv()) return {};
  auto& outputs = *result.mutable_gemv()->mutable_outputs();
  return {outputs.pointer_begin(), outputs.pointer_end()};
}

}  // namespace qlinear
