// The client's side of the protocol in proto/shared_memory.h.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "client/cpp/transport/carrier.h"
#include "client/cpp/transport/heap.h"

namespace qlinear::shm {

// Not thread-safe, but that HasReply may run beside Send.
class Rings {
 public:
  enum class Outcome : uint8_t { kSent, kSentToSleeper, kNoRoom };

  explicit Rings(const Descriptor& memory);

  // How many rows of that call fit well. 0 if not even one does.
  static int64_t MaxRows(const Part& part);
  std::optional<Buffer> NewBuffer(size_t bytes);
  bool Holds(std::span<const uint8_t> bytes) const { return heap_->Find(bytes).has_value(); }

  Outcome Send(uint64_t id, const Part& part);
  void Withdraw(uint64_t id);
  bool is_idle() const { return free_slots_.size() == kSlots; }

  bool HasReply() const { return control().replies.Has(replies_read_); }
  // See Ring.
  bool MaySleep() { return control().replies.MaySleep(replies_read_); }
  void Receive(std::vector<Arrival>& arrivals);
  // Once the server has gone.
  void FailAll(const absl::Status& why, std::vector<Arrival>& arrivals);

 private:
  // Its memory is the server's until the reply has come, also once the call is withdrawn.
  struct Slot {
    uint64_t id = 0;
    Buffer block;
    std::span<uint8_t> room;
    std::shared_ptr<void> input_owner;
  };

  Control& control() const { return heap_->mapping().control(); }
  void ReadResult(const Slot& slot, Extent result, qlinear::Reply& reply) const;

  std::shared_ptr<Heap> heap_;
  std::array<Slot, kSlots> slots_;
  std::vector<uint32_t> free_slots_;
  uint32_t requests_sent_ = 0;
  uint32_t replies_read_ = 0;
};

}  // namespace qlinear::shm
