#include "client/python/conversions.h"

#include <google/protobuf/reflection.h>
#include <nanobind/stl/string.h>

#include <array>
#include <memory>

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

nb::object FieldValue(const Message& message, const FieldDescriptor* field) {
  const auto& reflection = *message.GetReflection();
  if (field->is_repeated()) {
    if (field->message_type() == nullptr) return nb::none();
    nb::list items;
    for (const Message& item : reflection.GetRepeatedFieldRef<Message>(message, field))
      items.append(ToPython(item));
    return std::move(items);
  }
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_BOOL: return nb::cast(reflection.GetBool(message, field));
    case FieldDescriptor::CPPTYPE_INT32: return nb::cast(reflection.GetInt32(message, field));
    case FieldDescriptor::CPPTYPE_INT64: return nb::cast(reflection.GetInt64(message, field));
    case FieldDescriptor::CPPTYPE_UINT64: return nb::cast(reflection.GetUInt64(message, field));
    case FieldDescriptor::CPPTYPE_DOUBLE: return nb::cast(reflection.GetDouble(message, field));
    case FieldDescriptor::CPPTYPE_STRING: return nb::cast(reflection.GetString(message, field));
    default: return nb::none();
  }
}

}  // namespace

void CopyMatrix(const Matrix& matrix, v1::Tensor& tensor) {
  const auto* type = std::ranges::find(kTypes, matrix.dtype(), &Type::numpy);
  if (type == kTypes.end()) throw nb::type_error("expected float16, uint16, float32 or uint8");
  tensor.set_dtype(type->wire);
  for (const size_t axis : {0, 1}) tensor.add_shape(static_cast<int64_t>(matrix.shape(axis)));
  tensor.set_data(matrix.data(), matrix.nbytes());
}

nb::object ToPython(v1::Tensor& tensor) {
  const auto* type = std::ranges::find(kTypes, tensor.dtype(), &Type::wire);
  if (type == kTypes.end() || tensor.shape_size() != 2 || tensor.shape(0) <= 0)
    throw nb::value_error("the reply is malformed");
  // The width comes from the data, so that no reply can make an array that is larger than that.
  const size_t rows = tensor.shape(0);
  const size_t columns = tensor.data().size() / rows / (type->numpy.bits / 8);
  std::string* data = tensor.release_data();
  const nb::capsule owner(data, [](void* text) noexcept {
    std::default_delete<std::string>()(static_cast<std::string*>(text));
  });
  return nb::ndarray<nb::numpy>(data->data(), {rows, columns}, owner, {}, type->numpy).cast();
}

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
