// What travels to one server and back: a whole call, or some of its rows. The tensors' data stays
// apart from the messages, so that it is copied only where a transport has to.
#pragma once

#include <absl/container/inlined_vector.h>
#include <absl/functional/any_invocable.h>

#include <array>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"
#include "client/cpp/connection.h"
#include "proto/messages.h"
#include "qlinear/buffer.h"

namespace qlinear {

// What it points to must last until its reply has been handled.
struct Part {
  bool is_gemv = false;
  std::string_view request;  // From EncodeWithoutData.
  std::span<const uint8_t> input;
  std::shared_ptr<void> input_owner;  // Null where the input is only lent.
  int64_t rows = 0;                   // 0 if it is malformed, which the server will explain.
  size_t kind = 0;                    // Calls of one kind have replies of one width.
  uint64_t fingerprint = 0;
  Limit limit;
  bool alone = false;               // As in v1::Call.
  int64_t reply_bytes_per_row = 0;  // A guess, until a reply of its kind has shown more.

  int64_t reply_bytes() const { return rows * reply_bytes_per_row; }
  // A v1::Call with all but the request, which is to follow it in the field of this number.
  v1::Call Envelope(uint64_t id) const;
  int field_number() const {
    return is_gemv ? v1::Call::kGemvFieldNumber : v1::Call::kFeedForwardFieldNumber;
  }
};

// The call's request with all its fields, whichever there are, but for its input's data.
std::string EncodeWithoutData(const v1::Call& call);

// The bytes that go before `length` bytes of a message or string field.
class FieldStart {
 public:
  FieldStart(int field_number, size_t length);

  std::string_view text() const { return {reinterpret_cast<const char*>(bytes_.data()), size_}; }
  size_t size() const { return size_; }

 private:
  std::array<uint8_t, 16> bytes_;
  size_t size_;
};

// Without a copy.
Buffer TakeData(v1::Tensor& tensor);

struct Reply {
  static Reply Failure(const absl::Status& status);

  bool ok() const { return result.code() == 0; }
  Code code() const { return static_cast<Code>(result.code()); }

  struct Output {
    v1::Tensor* tensor;
    std::span<const uint8_t> data;
  };
  absl::InlinedVector<Output, 4> Outputs();
  // These leave the data in the tensors, or take it out of them.
  void PutDataInside();
  std::vector<Buffer> TakeData();

  v1::Result result;
  std::vector<Buffer> data;      // One for each output. Empty while the tensors have theirs.
  bool has_alternative = false;  // It has failed, and another replica may do better.
};

// These throw for a reply that is malformed.
void ExpectWellFormed(bool condition);
FloatType TypeOf(v1::DataType dtype);

using ReplyHandler = absl::AnyInvocable<void(Reply&)>;

}  // namespace qlinear
