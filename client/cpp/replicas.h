// The servers behind one address.
#pragma once

#include <array>
#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <random>

#include "client/cpp/connection.h"
#include "client/cpp/exchanges.h"

namespace qlinear {

// One connection to one replica.
struct Link {
  Link(std::string numeric_address, std::shared_ptr<grpc::Channel> connection)
      : address(std::move(numeric_address)), channel(std::move(connection)), stub(channel) {}

  const std::string address;
  std::shared_ptr<grpc::Channel> channel;
  grpc::GenericStub stub;
  std::shared_ptr<ComputeStream> stream;  // The dispatcher's. Null while there is none.
  std::atomic<Time> avoid_until;
  std::map<uint64_t, Time> lacks_until;  // By fingerprint, under its replicas' lock.
};

template <typename Future>
bool IsReady(const Future& future) {
  return future.wait_for(Duration()) == std::future_status::ready;
}

// Large messages have connections of their own, so that decode calls never wait behind them.
enum class Traffic : uint8_t { kDecode, kBulk };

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
  std::vector<std::shared_ptr<Link>> All(Traffic traffic);
  // Avoids the link for a moment. True if there is another that has not just failed.
  bool Blame(Link& link, Traffic traffic);
  // Avoids the link for those weights. True if there is another that may have them.
  bool NoteLack(Link& link, Traffic traffic, uint64_t fingerprint);

 private:
  using Endpoint = std::pair<std::string, std::string>;  // A name, and one of its addresses.

  void Refresh(Time now);
  void Adopt(const std::vector<Endpoint>& found);

  const ClientOptions& options_;
  std::function<std::vector<Endpoint>()> look_up_;
  std::mutex mutex_;
  std::map<Endpoint, std::array<std::shared_ptr<Link>, 2>> links_;
  std::atomic<bool> several_ = false;
  Time next_lookup_;
  std::future<std::vector<Endpoint>> lookup_;
  std::minstd_rand random_{std::random_device()()};
};

}  // namespace qlinear
