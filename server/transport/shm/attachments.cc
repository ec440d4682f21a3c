#include "server/transport/shm/attachments.h"

#include <algorithm>

namespace qlinear::shm {

Attachments::Attachments(const Service& service, bool offered)
    : service_(service),
      offered_(offered),
      // It gets three quarters of this, as all but decode calls do.
      budget_("shared memory", CeilDiv<int64_t>(service.budget.limit(), 6) * 4, &service.budget) {}

Budget::Charge Attachments::Reserve() {
  if (!offered_) Fail(Code::kUnimplemented, "the server runs with --no-shared-memory");
  return budget_.Reserve(kBytes, Portion::kThreeQuarters);
}

std::weak_ptr<Attachment> Attachments::Attach(Budget::Charge charge, const Descriptor& memory,
                                              Peer peer) {
  const std::shared_ptr<Region> region(
      new Region{std::move(charge), Mapping(memory)}, [this](Region* unused) {
        caretaker_.Post([unused] { std::default_delete<Region>()(unused); });
      });
  caretaker_.Post([this, weak = std::weak_ptr(region)] {
    if (const std::shared_ptr<Region> still_used = weak.lock()) {
      still_used->pin = service_.backend.Pin(still_used->mapping.all());
      still_used->is_pinned = still_used->pin != nullptr;
    }
  });
  const auto attachment = std::make_shared<Attachment>(service_, region, std::move(peer));
  const Lock lock(mutex_);
  return attached_.emplace_back(attachment);
}

void Attachments::Detach(const std::weak_ptr<Attachment>& handle, absl::Status why) {
  const std::shared_ptr<Attachment> attachment = handle.lock();
  if (attachment == nullptr) return;
  const Lock lock(mutex_);
  attachment->End(std::move(why));
  std::erase(attached_, attachment);
}

bool Attachments::Poll() {
  Calls calls = ReadRequests();
  if (calls.empty()) return false;
  absl::InlinedVector<Call*, kMostAtOnce> admitted;
  for (std::unique_ptr<ServedCall>& wanted : calls) {
    if (Call* call = ServedCall::Admit(std::move(wanted))) admitted.push_back(call);
  }
  service_.engine.Submit(admitted, /*will_poll=*/true);
  return true;
}

// Only this is under the lock, so that several threads can check and launch what it finds.
Attachments::Calls Attachments::ReadRequests() {
  Calls calls;
  std::shared_ptr<Attachment> broken;  // Its end must come after the lock's.
  Lock lock(mutex_, std::defer_lock);
  if (!lock.TryToTake()) return calls;
  for (size_t idle = 0; idle < attached_.size() && calls.size() < kMostAtOnce;) {
    const std::shared_ptr<Attachment>& next = attached_[turn_++ % attached_.size()];
    std::unique_ptr<ServedCall> call;
    absl::Status status = Catch([&] { call = next->ReadRequest(); });
    idle = call == nullptr ? idle + 1 : 0;
    if (call != nullptr) calls.push_back(std::move(call));
    if (status.ok()) continue;
    broken = next;
    broken->End(std::move(status));
    std::erase(attached_, broken);
    break;
  }
  return calls;
}

bool Attachments::MaySleep() {
  const Lock lock(mutex_);
  return std::ranges::all_of(attached_, &Attachment::MaySleep);
}

}  // namespace qlinear::shm
