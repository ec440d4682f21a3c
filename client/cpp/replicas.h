// The servers behind one address.
#pragma once

#include <array>
#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <random>

#include "base/error.h"
#include "base/mutex.h"
#include "client/cpp/connection.h"

namespace qlinear {

// Large messages have connections of their own, so that decode calls never wait behind them.
enum class Traffic : uint8_t { kDecode, kBulk };

// The connections to one replica.
struct Link {
  const std::shared_ptr<grpc::Channel>& channel(Traffic traffic) const {
    return channels[static_cast<size_t>(traffic)];
  }

  const std::string address;  // Numeric.
  const std::array<std::shared_ptr<grpc::Channel>, 2> channels;
  std::atomic<Time> failed_until;
  std::atomic<Time> silent_until;
  std::map<uint64_t, Time> lacks_until;  // By fingerprint, under its replicas' lock.
};

template <typename Future>
bool IsReady(const Future& future) {
  return future.wait_for(Duration()) == std::future_status::ready;
}

// Thread-safe. It resolves names itself: gRPC would keep a stream on one replica, and look for new
// ones only after a connection broke.
class Replicas {
 public:
  Replicas(const ClientOptions& options, const std::string& names);

  bool several() const { return several_; }
  // At random, among the healthiest that may have those weights.
  std::shared_ptr<Link> Pick(Traffic traffic, uint64_t fingerprint);
  // Asks DNS now, and waits for it.
  void LookUp();
  std::vector<std::shared_ptr<Link>> All();
  // Avoids the link for a while if it is to blame for the failure. True if another may do better.
  bool NoteFailure(Link& link, Code code, Traffic traffic, uint64_t fingerprint);

 private:
  using Endpoint = std::pair<std::string, std::string>;  // A name, and one of its addresses.

  void Refresh(Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Adopt(const std::vector<Endpoint>& found) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const ClientOptions& options_;
  std::function<std::vector<Endpoint>()> look_up_;
  Mutex mutex_;
  std::map<Endpoint, std::shared_ptr<Link>> links_ ABSL_GUARDED_BY(mutex_);
  std::atomic<bool> several_ = false;
  Time next_lookup_ ABSL_GUARDED_BY(mutex_);
  std::future<std::vector<Endpoint>> lookup_ ABSL_GUARDED_BY(mutex_);
  std::minstd_rand random_ ABSL_GUARDED_BY(mutex_){std::random_device()()};
};

}  // namespace qlinear
