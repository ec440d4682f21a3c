#include "client/python/conversions.h"

#include <google/protobuf/reflection.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>
#include <memory>

#include "client/cpp/part.h"

namespace qlinear::python {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

struct Type {
  v1::DataType wire;
  nb::dlpack::dtype numpy;
};

constexpr auto kTypes = std::to_array<Type>({
    {v1::DATA_TYPE_F16, {static_cast<uint8_t>(nb::dlpack::dtype_code::Float), 16, 1}},
    {v1::DATA_TYPE_BF16, nb::dtype<uint16_t>()},
    {v1::DATA_TYPE_F32, nb::dtype<float>()},
    {v1::DATA_TYPE_F8_E4M3, nb::dtype<uint8_t>()},
});

template <typename T>
nb::object ListOf(const Message& message, const FieldDescriptor* field) {
  nb::list items;
  for (const T& item : message.GetReflection()->GetRepeatedFieldRef<T>(message, field)) {
    if constexpr (std::is_same_v<T, Message>) {
      items.append(ToPython(item));
    } else {
      items.append(item);
    }
  }
  return std::move(items);
}

nb::object FieldValue(const Message& message, const FieldDescriptor* field) {
  const auto& reflection = *message.GetReflection();
  if (field->is_repeated()) {
    switch (field->cpp_type()) {
      case FieldDescriptor::CPPTYPE_MESSAGE: return ListOf<Message>(message, field);
      case FieldDescriptor::CPPTYPE_STRING: return ListOf<std::string>(message, field);
      case FieldDescriptor::CPPTYPE_INT64: return ListOf<int64_t>(message, field);
      default: return nb::none();
    }
  }
  if (field->type() == FieldDescriptor::TYPE_BYTES) {
    const std::string bytes = reflection.GetString(message, field);
    return nb::bytes(bytes.data(), bytes.size());
  }
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL: return nb::cast(reflection.GetBool(message, field));
    case FieldDescriptor::CPPTYPE_INT32: return nb::cast(reflection.GetInt32(message, field));
    case FieldDescriptor::CPPTYPE_INT64: return nb::cast(reflection.GetInt64(message, field));
    case FieldDescriptor::CPPTYPE_UINT64: return nb::cast(reflection.GetUInt64(message, field));
    case FieldDescriptor::CPPTYPE_ENUM: return nb::cast(reflection.GetEnumValue(message, field));
    case FieldDescriptor::CPPTYPE_FLOAT: return nb::cast(reflection.GetFloat(message, field));
    case FieldDescriptor::CPPTYPE_MESSAGE: return ToPython(reflection.GetMessage(message, field));
    case FieldDescriptor::CPPTYPE_DOUBLE: return nb::cast(reflection.GetDouble(message, field));
    case FieldDescriptor::CPPTYPE_STRING: return nb::cast(reflection.GetString(message, field));
    default: return nb::none();
  }
}

nb::object ArrayOf(const v1::Tensor& tensor, Buffer data) {
  const auto* type = std::ranges::find(kTypes, tensor.dtype(), &Type::wire);
  if (type == kTypes.end() || tensor.shape_size() != 2 || tensor.shape(0) <= 0)
    throw nb::value_error("the reply is malformed");
  if (data.is_shared) {
    const std::shared_ptr copy = std::make_shared_for_overwrite<uint8_t[]>(data.bytes.size());
    data = {copy, {copy.get(), std::ranges::copy(data.bytes, copy.get()).out}};
  }
  // The width comes from the data, so that no reply can make an array that is larger than that.
  const size_t rows = tensor.shape(0);
  const size_t columns = data.bytes.size() / rows / (type->numpy.bits / 8);
  const nb::capsule owner(new Buffer(data), [](void* buffer) noexcept {
    std::default_delete<Buffer>()(static_cast<Buffer*>(buffer));
  });
  return nb::ndarray<nb::numpy>(data.bytes.data(), {rows, columns}, owner, {}, type->numpy).cast();
}

}  // namespace

std::span<const uint8_t> Describe(const Matrix& matrix, v1::Tensor& tensor) {
  const auto* type = std::ranges::find(kTypes, matrix.dtype(), &Type::numpy);
  if (type == kTypes.end()) throw nb::type_error("expected float16, uint16, float32 or uint8");
  tensor.set_dtype(type->wire);
  for (const size_t axis : {0, 1}) tensor.add_shape(static_cast<int64_t>(matrix.shape(axis)));
  return {static_cast<const uint8_t*>(matrix.data()), matrix.nbytes()};
}

nb::object ToPython(v1::Tensor& tensor) { return ArrayOf(tensor, TakeData(tensor)); }

nb::object ToPython(v1::GemvResponse& response) {
  nb::list outputs;
  for (v1::Tensor& output : *response.mutable_outputs()) outputs.append(ToPython(output));
  return std::move(outputs);
}

nb::object ToPython(v1::FeedForwardResponse& response) {
  nb::list outputs;
  outputs.append(ToPython(*response.mutable_output()));
  return std::move(outputs);
}

nb::object ToPython(InPlace<v1::GemvResponse>& results) {
  nb::list outputs;
  for (int i = 0; Buffer& data : results.data)
    outputs.append(ArrayOf(results.response.outputs(i++), std::move(data)));
  return std::move(outputs);
}

nb::object ToPython(InPlace<v1::FeedForwardResponse>& results) {
  nb::list outputs;
  outputs.append(ArrayOf(results.response.output(), std::move(results.data.at(0))));
  return std::move(outputs);
}

nb::object ToPython(const Message& message) {
  nb::dict fields;
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const FieldDescriptor* field = message.GetDescriptor()->field(i);
    const nb::object value = FieldValue(message, field);
    if (!value.is_none()) fields[std::string(field->name()).c_str()] = value;
  }
  return std::move(fields);
}

nb::object ToPython(const absl::Status& failure) {
  return nb::module_::import_("qlinear.errors")
      .attr("from_status")(failure.raw_code(),
                           nb::bytes(failure.message().data(), failure.message().size()));
}

}  // namespace qlinear::python
