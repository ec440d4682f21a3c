#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "base/mutex.h"
#include "server/transport/grpc/rpc.h"

namespace qlinear {

// The RPCs in progress. Members have shown a token. Guests, which are probes and RPCs on their way
// to a refusal, have places of their own, so that neither kind can lock the other out. Thread-safe.
class OpenRpcs {
 public:
  static constexpr size_t kMaxMembers = 8192;
  static constexpr size_t kMaxGuests = 512;

  // False if there is no room.
  bool AddMember(Rpc& rpc);
  // Returns the guest that has lost its place to this one, if any.
  std::shared_ptr<Rpc> AddGuest(Rpc& rpc);
  void Remove(const Rpc* rpc);

  int64_t member_count() const;
  std::vector<std::shared_ptr<Rpc>> Members() const;
  std::vector<std::shared_ptr<Rpc>> Guests() const;

 private:
  struct Place {
    std::weak_ptr<Rpc> rpc;
    Time taken;
  };
  using Places = absl::flat_hash_map<const Rpc*, Place>;

  std::vector<std::shared_ptr<Rpc>> List(Places OpenRpcs::* places) const;

  mutable Mutex mutex_;
  Places members_ ABSL_GUARDED_BY(mutex_);
  Places guests_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace qlinear
