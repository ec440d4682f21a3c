#include "server/transport/grpc/open_rpcs.h"

#include <algorithm>

namespace qlinear {

bool OpenRpcs::AddMember(Rpc& rpc) {
  const Lock lock(mutex_);
  if (members_.size() == kMaxMembers) return false;
  members_[&rpc] = {rpc.weak_from_this()};
  return true;
}

std::shared_ptr<Rpc> OpenRpcs::AddGuest(Rpc& rpc) {
  const Lock lock(mutex_);
  guests_[&rpc] = {rpc.weak_from_this(), Clock::now()};
  if (guests_.size() <= kMaxGuests) return nullptr;
  const auto oldest =
      std::ranges::min_element(guests_, {}, [](const auto& entry) { return entry.second.taken; });
  return guests_.extract(oldest).mapped().rpc.lock();
}

void OpenRpcs::Remove(const Rpc* rpc) {
  const Lock lock(mutex_);
  if (members_.erase(rpc) == 0) guests_.erase(rpc);
}

int64_t OpenRpcs::member_count() const {
  const Lock lock(mutex_);
  return std::ssize(members_);
}

std::vector<std::shared_ptr<Rpc>> OpenRpcs::Members() const { return List(&OpenRpcs::members_); }
std::vector<std::shared_ptr<Rpc>> OpenRpcs::Guests() const { return List(&OpenRpcs::guests_); }

std::vector<std::shared_ptr<Rpc>> OpenRpcs::List(Places OpenRpcs::* places) const {
  std::vector<std::shared_ptr<Rpc>> rpcs;
  const Lock lock(mutex_);
  for (const auto& [address, place] : this->*places) {
    if (std::shared_ptr<Rpc> rpc = place.rpc.lock()) rpcs.push_back(std::move(rpc));
  }
  return rpcs;
}

}  // namespace qlinear
