#include "server/transport/shm/attachment.h"

#include <google/protobuf/arena.h>

#include <array>

#include "proto/messages.h"

namespace qlinear::shm {

class Attachment::SharedCall final : public ServedCall {
 public:
  SharedCall(Attachment& owner, const Request& entry)
      : ServedCall({owner.service_, owner.peer_.account->share, owner.peer_.account->budget,
                    owner.peer_.joins_shards},
                   Clock::now()),
        owner_(owner.shared_from_this()),
        entry_(entry),
        header_(owner.region_->mapping.At(entry.header)),
        data_(owner.region_->mapping.At(entry.input)),
        room_(owner.region_->mapping.At(entry.room)) {
    Require(entry.slot < kSlots && header_.size() <= kMaxHeaderBytes &&
                entry.room.offset % kAlignment == 0,
            "a request in shared memory is malformed");
  }

  bool Cancelled() const override {
    return owner_->abandoned_ || owner_->control().cancelled[entry_.slot] != 0;
  }

 private:
  // So few of so small a header cannot add up to much, and measuring one would slow its call.
  static constexpr size_t kSmallHeader = 512;

  const v1::Call& request() const override { return request_; }
  v1::Result& result() override { return result_; }

  std::span<const uint8_t> Read() override {
    // A parser expects its input to hold still.
    const absl::InlinedVector<uint8_t, kSmallHeader> copy(header_.begin(), header_.end());
    Require(request_.ParseFromArray(copy.data(), static_cast<int>(copy.size())),
            "expected a qlinear.v1.Call, found a malformed message");
    return data_;
  }

  int64_t HeldBytes() const override {
    return header_.size() <= kSmallHeader ? 0 : static_cast<int64_t>(request_.SpaceUsedLong());
  }

  void PlaceOutputs() override {
    const auto bytes_of = [&](size_t i) {
      return RoundUp(rows * operation.output_bytes(i), kAlignment);
    };
    for (size_t i = 0; i < operation.out_features.size(); ++i) output_bytes_ += bytes_of(i);
    if (!Fits()) Fail(Code::kResourceExhausted, "the reply needs more room");
    uint8_t* next = room_.data();
    for (size_t i = 0; i < operation.out_features.size(); next += bytes_of(i++))
      outputs.push_back(next);
    is_pinned = owner_->region_->is_pinned;
  }

  bool Fits() {
    const size_t needed = output_bytes_ + result_.ByteSizeLong();
    if (needed > room_.size()) room_needed_ = needed;
    return needed <= room_.size();
  }

  void Reply(absl::Status status, CallReport report) override {
    if (!status.ok()) output_bytes_ = 0;
    // The client makes this call again, so it does not count yet.
    if (room_needed_ > 0 || !Fits())
      return owner_->Send({.slot = entry_.slot, .room_needed = room_needed_});
    std::ignore = result_.SerializeWithCachedSizesToArray(room_.data() + output_bytes_);
    const auto bytes = static_cast<uint32_t>(result_.GetCachedSize());
    owner_->Send({entry_.slot, {entry_.room.offset + output_bytes_, bytes}});
    report.transport = Via::kSharedMemory;
    Record(report);
  }

  const std::shared_ptr<Attachment> owner_;
  const Request entry_;
  const std::span<const uint8_t> header_;
  const std::span<const uint8_t> data_;
  const std::span<uint8_t> room_;
  uint32_t output_bytes_ = 0;
  uint32_t room_needed_ = 0;

  alignas(8) std::array<char, 1536> first_block_;  // Holds a decode call's messages.
  google::protobuf::Arena arena_{first_block_.data(), first_block_.size()};
  v1::Call& request_ = *google::protobuf::Arena::Create<v1::Call>(&arena_);
  v1::Result& result_ = *google::protobuf::Arena::Create<v1::Result>(&arena_);
};

Attachment::~Attachment() {
  region_.reset();  // Before the news, which lets the server go.
  peer_.on_end(end_);
}

std::unique_ptr<ServedCall> Attachment::ReadRequest() {
  if (!control().requests.Has(requests_read_)) return nullptr;
  Require(requests_read_ - replies_sent_ < kSlots, "the limit is {} open calls in shared memory",
          kSlots);
  return std::make_unique<SharedCall>(*this, control().requests.Read(requests_read_++));
}

void Attachment::Send(const Reply& reply) {
  if (control().replies.Write(replies_sent_++, reply)) peer_.wake();
}

void Attachment::End(absl::Status why) {
  abandoned_ = !absl::IsUnavailable(why);
  if (end_.ok()) end_ = std::move(why);
}

}  // namespace qlinear::shm
