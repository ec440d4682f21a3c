#include "server/transport/grpc/parse.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include "base/error.h"
#include "proto/wire.h"

namespace qlinear {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

// The bytes in the `bytes` and packed `float` fields of a message, nested ones included, up to any
// malformed part.
int64_t CountTensorBytes(CodedInputStream& input, const Descriptor& type, int64_t& fields_left) {
  int64_t bytes = 0;
  for (uint32_t tag = input.ReadTag(); tag != 0 && fields_left-- > 0; tag = input.ReadTag()) {
    const FieldDescriptor* field = type.FindFieldByNumber(WireFormatLite::GetTagFieldNumber(tag));
    const bool has_length =
        WireFormatLite::GetTagWireType(tag) == WireFormatLite::WIRETYPE_LENGTH_DELIMITED;
    if (field != nullptr && has_length && field->message_type() != nullptr) {
      const auto outer = input.ReadLengthAndPushLimit();
      bytes += CountTensorBytes(input, *field->message_type(), fields_left);
      input.PopLimit(outer);
      continue;
    }
    const int start = input.CurrentPosition();
    if (!WireFormatLite::SkipField(&input, tag)) break;
    if (field != nullptr && has_length &&
        (field->type() == FieldDescriptor::TYPE_BYTES ||
         field->type() == FieldDescriptor::TYPE_FLOAT)) {
      bytes += input.CurrentPosition() - start;
    }
  }
  return bytes;
}

}  // namespace

void ParseRequest(grpc::ByteBuffer& buffer, google::protobuf::Message& request) {
  if (const auto size = static_cast<int64_t>(buffer.Length()); size > kMaxBytesBesideTensors) {
    grpc::ProtoBufferReader reader(&buffer);
    CodedInputStream input(&reader);
    int64_t fields_left = kMaxBytesBesideTensors / 2;
    if (size - CountTensorBytes(input, *request.GetDescriptor(), fields_left) >
        kMaxBytesBesideTensors) {
      Fail(Code::kResourceExhausted, "a message may have {} bytes beside its tensors' data",
           kMaxBytesBesideTensors);
    }
  }
  if (!Decode(buffer, request)) {
    Fail(Code::kInvalidArgument, "expected a {}, found a malformed message", request.GetTypeName());
  }
}

}  // namespace qlinear
