#include "client/cpp/part.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/wire_format.h>

#include <algorithm>

namespace qlinear {
namespace {

using google::protobuf::Message;
using google::protobuf::internal::WireFormat;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedOutputStream;

// The message's sizes must be cached.
void WriteAllBut(int field_number, const Message& message, CodedOutputStream& output) {
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    if (type.field(i)->number() != field_number)
      WireFormat::SerializeFieldWithCachedSizes(type.field(i), message, &output);
  }
  WireFormat::SerializeUnknownFields(message.GetReflection()->GetUnknownFields(message), &output);
}

}  // namespace

v1::Call Part::Envelope(uint64_t id) const {
  v1::Call call;
  call.set_id(id);
  call.set_timeout_us(
      std::max<int64_t>((limit.deadline - Clock::now()) / std::chrono::microseconds(1), 1));
  call.set_alone(alone);
  call.set_fingerprint(fingerprint);
  return call;
}

std::string EncodeWithoutData(const v1::Call& call) {
  const Message& request = RequestOf(call);
  const v1::Tensor& input = InputOf(call);
  if (input.data().empty()) return request.SerializeAsString();

  std::string encoded(request.ByteSizeLong() - input.data().size(), '\0');
  const size_t data_field =
      FieldStart(v1::Tensor::kDataFieldNumber, input.data().size()).size() + input.data().size();
  google::protobuf::io::ArrayOutputStream array(encoded.data(), static_cast<int>(encoded.size()));
  {
    CodedOutputStream output(&array);
    WriteAllBut(kInputFieldNumber, request, output);
    const FieldStart start(kInputFieldNumber, input.ByteSizeLong() - data_field);
    output.WriteRaw(start.text().data(), static_cast<int>(start.size()));
    WriteAllBut(v1::Tensor::kDataFieldNumber, input, output);
  }
  encoded.resize(array.ByteCount());
  return encoded;
}

FieldStart::FieldStart(int field_number, size_t length) {
  uint8_t* end = WireFormatLite::WriteTagToArray(
      field_number, WireFormatLite::WIRETYPE_LENGTH_DELIMITED, bytes_.data());
  size_ = CodedOutputStream::WriteVarint64ToArray(length, end) - bytes_.data();
}

void ExpectWellFormed(bool condition) {
  if (!condition) Fail(Code::kInternal, "a reply is malformed");
}

FloatType TypeOf(v1::DataType dtype) {
  const std::optional<FloatType> type = FromWire(dtype);
  ExpectWellFormed(type.has_value());
  return *type;
}

Buffer TakeData(v1::Tensor& tensor) {
  const auto text = std::make_shared<std::string>(std::exchange(*tensor.mutable_data(), {}));
  return {text, {reinterpret_cast<uint8_t*>(text->data()), text->size()}};
}

Reply Reply::Failure(const absl::Status& status) {
  Reply reply;
  SetStatus(reply.result, status);
  return reply;
}

absl::InlinedVector<Reply::Output, 4> Reply::Outputs() {
  absl::InlinedVector<Output, 4> outputs;
  for (v1::Tensor* tensor : OutputsOf(result))
    outputs.push_back(
        {tensor, data.empty() ? AsBytes(tensor->data()) : data[outputs.size()].bytes});
  return outputs;
}

void Reply::PutDataInside() {
  if (data.empty()) return;
  for (const auto& [tensor, bytes] : Outputs())
    std::ranges::copy(bytes, Allocate(*tensor, bytes.size()));
  data.clear();
}

std::vector<Buffer> Reply::TakeData() {
  if (!data.empty()) return std::exchange(data, {});
  std::vector<Buffer> taken;
  for (v1::Tensor* tensor : OutputsOf(result)) taken.push_back(qlinear::TakeData(*tensor));
  return taken;
}

}  // namespace qlinear
