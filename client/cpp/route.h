// The ways to one replica, and the calls that wait for room on them. A call that waits here has
// been neither copied nor encoded, and leaves no trace if it is withdrawn.
#pragma once

#include <array>
#include <map>
#include <memory>

#include "client/cpp/replicas.h"
#include "client/cpp/transport/shared_carrier.h"

namespace qlinear {

// Not thread-safe. Each call that is not withdrawn gets one arrival.
class Route {
 public:
  Route(Depot& depot, std::shared_ptr<Link> link) : depot_(depot), link_(std::move(link)) {}

  Link& link() const { return *link_; }
  // Null unless it has shared memory.
  shm::Rings* rings() const { return shared_ != nullptr ? shared_->rings() : nullptr; }
  bool awaits_event() const;

  void Send(uint64_t id, const Part& part, Traffic traffic);
  void Withdraw(uint64_t id);
  void Flush();
  // Before each wait: sends what there is room for now.
  void Advance();
  // After each wait: takes in replies, and lets go of carriers that have ended.
  void Collect();

  // Whether DNS no longer lists it.
  bool is_unlisted() const { return link_.use_count() == 1; }
  // For a route without calls. True once it may be destroyed.
  bool Close();

  int open_calls = 0;  // These two are the dispatcher's.
  Time last_heard;

 private:
  struct Line {
    std::map<uint64_t, Part> waiting;  // By id, so the oldest is first.
    std::unique_ptr<Carrier> grpc;
  };

  bool TrySend(uint64_t id, const Part& part, Traffic traffic);
  bool TrySharedMemory(uint64_t id, const Part& part, Traffic traffic);
  bool TryGrpc(uint64_t id, const Part& part, Traffic traffic);
  void FailWaiting(Line& line, const absl::Status& why);
  absl::InlinedVector<Carrier*, 3> Carriers() const;
  bool insists_on_sharing() const { return depot_.options.transport == Transport::kSharedMemory; }

  Depot& depot_;
  std::shared_ptr<Link> link_;
  std::array<Line, 2> lines_;  // By traffic.
  std::unique_ptr<SharedCarrier> shared_;
  bool cannot_share_ = false;  // Until a stream ends, after which it may be another server.
};

}  // namespace qlinear
