#include "client/cpp/transport/shared_rings.h"

#include <algorithm>
#include <numeric>

#include "base/decode_size.h"

namespace qlinear::shm {
namespace {

// Callers' buffers leave large calls room, and those leave decode calls theirs.
constexpr uint32_t kBuffersEnd = 8 * kMiB;
constexpr uint32_t kLargeCallsEnd = 14 * kMiB;
constexpr size_t kDecodeSlots = 32;
constexpr int64_t kMaxCallBytes = 5 * kMiB;

// For a result or a failure, and for the outputs' alignment.
constexpr int64_t kSpareRoom = 4 * kKiB;
constexpr size_t kMaxEnvelopeBytes = 64;

}  // namespace

Rings::Rings(const Descriptor& memory)
    : heap_(std::make_shared<Heap>(memory)), free_slots_(kSlots) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

int64_t Rings::MaxRows(const Part& part) {
  const int64_t rows = std::max<int64_t>(part.rows, 1);
  const int64_t bytes = std::ssize(part.input) + part.reply_bytes();
  const auto header = static_cast<int64_t>(part.request.size() + kMaxEnvelopeBytes);
  return std::min(kMaxCallBytes * rows / std::max<int64_t>(bytes, 1),
                  kMaxHeaderBytes * rows / header);
}

std::optional<Buffer> Rings::NewBuffer(size_t bytes) { return heap_->Take(bytes, kBuffersEnd); }

Rings::Outcome Rings::Send(uint64_t id, const Part& part) {
  const bool is_decode = IsDecodeSize(part.rows, std::ssize(part.input) + part.reply_bytes());
  if (free_slots_.size() <= (is_decode ? 0 : kDecodeSlots)) return Outcome::kNoRoom;
  const std::optional<Extent> in_place = heap_->Find(part.input);
  const size_t header_bytes = RoundUp(part.request.size() + kMaxEnvelopeBytes, kAlignment);
  const size_t room_at = header_bytes + (in_place ? 0 : RoundUp(part.input.size(), kAlignment));
  std::optional<Buffer> block =
      heap_->Take(room_at + part.reply_bytes() + kSpareRoom, is_decode ? kBytes : kLargeCallsEnd);
  if (!block) return Outcome::kNoRoom;

  const std::span<uint8_t> bytes = block->bytes;
  const v1::Call envelope = part.Envelope(id);
  std::ignore = envelope.ByteSizeLong();
  uint8_t* end = envelope.SerializeWithCachedSizesToArray(bytes.data());
  end = std::ranges::copy(AsBytes(FieldStart(part.field_number(), part.request.size()).text()), end)
            .out;
  end = std::ranges::copy(AsBytes(part.request), end).out;
  if (!in_place) std::ranges::copy(part.input, &bytes[header_bytes]);

  const uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
  slots_[slot] = {id, *std::move(block), bytes.subspan(room_at),
                  in_place ? part.input_owner : nullptr};
  control().cancelled[slot].store(0, std::memory_order_relaxed);
  const Request request{
      .slot = slot,
      .header = *heap_->Find({bytes.data(), end}),
      .input = in_place ? *in_place : *heap_->Find(bytes.subspan(header_bytes, part.input.size())),
      .room = *heap_->Find(slots_[slot].room)};
  return control().requests.Write(requests_sent_++, request) ? Outcome::kSentToSleeper
                                                             : Outcome::kSent;
}

void Rings::Withdraw(uint64_t id) {
  const auto* slot = std::ranges::find(slots_, id, &Slot::id);
  if (slot != slots_.end()) control().cancelled[slot - slots_.begin()] = 1;
}

void Rings::Receive(std::vector<Arrival>& arrivals) {
  while (HasReply()) {
    const Reply entry = control().replies.Read(replies_read_++);
    const Slot slot = std::exchange(slots_[entry.slot % kSlots], {});
    if (slot.id == 0) continue;
    free_slots_.push_back(entry.slot % kSlots);
    Arrival& arrival = arrivals.emplace_back(Arrival{slot.id, {}, entry.room_needed});
    if (entry.room_needed > 0) continue;
    const absl::Status status = Catch([&] { ReadResult(slot, entry.result, arrival.reply); });
    if (!status.ok()) arrival.reply = qlinear::Reply::Failure(status);
  }
}

void Rings::ReadResult(const Slot& slot, Extent result, qlinear::Reply& reply) const {
  const std::span<const uint8_t> encoded = heap_->mapping().At(result);
  ExpectWellFormed(reply.result.ParseFromArray(encoded.data(), static_cast<int>(encoded.size())));
  int64_t at = 0;
  for (const v1::Tensor* output : OutputsOf(reply.result)) {
    ExpectWellFormed(output->shape_size() == 2);
    const int64_t bytes = output->shape(0) * output->shape(1) * SizeOf(TypeOf(output->dtype()));
    ExpectWellFormed(bytes >= 0 && bytes <= std::ssize(slot.room) - at);
    reply.data.push_back({slot.block.owner, slot.room.subspan(at, bytes), /*is_shared=*/true});
    at += RoundUp(bytes, kAlignment);
  }
}

void Rings::FailAll(const absl::Status& why, std::vector<Arrival>& arrivals) {
  for (Slot& slot : slots_) {
    if (slot.id != 0)
      arrivals.push_back({std::exchange(slot, {}).id, qlinear::Reply::Failure(why)});
  }
}

}  // namespace qlinear::shm
