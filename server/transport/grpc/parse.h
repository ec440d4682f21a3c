#pragma once

#include <google/protobuf/message.h>
#include <grpcpp/support/byte_buffer.h>

namespace qlinear {

// Empties the buffer. Throws if it is malformed, or would take many times its size once parsed.
void ParseRequest(grpc::ByteBuffer& buffer, google::protobuf::Message& request);

}  // namespace qlinear
