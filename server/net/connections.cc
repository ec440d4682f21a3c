#include "server/net/connections.h"

#include <algorithm>
#include <vector>

#include "base/arithmetic.h"

namespace qlinear {
namespace {

constexpr int64_t kMaxStrangers = 512;
// gRPC buffers a whole message before it shows any of it, so only the socket can tell its size.
constexpr int64_t kMaxStrangerBytes = 32 * kMiB;
// A stranger keeps its place for as long as still lets all who wait have theirs in the longest
// time.
constexpr Duration kShortestStay = std::chrono::milliseconds(100);
constexpr Duration kLongestStay = std::chrono::milliseconds(500);

}  // namespace

bool Connections::MakeRoom(int waiting) {
  const Lock lock(mutex_);
  if (IsFull()) ForgetClosed(strangers_);
  if (!IsFull() || strangers_.empty()) return true;
  // The oldest of the host that has the most, so that one host cannot displace another.
  absl::flat_hash_map<std::string_view, int> counts;
  for (const auto& [peer, stranger] : strangers_) ++counts[stranger.host];
  const auto first_to_go = std::ranges::min_element(strangers_, {}, [&](const auto& entry) {
    return std::pair(-counts[entry.second.host], entry.second.since);
  });
  const Duration stay = std::clamp(kLongestStay * std::ssize(strangers_) / std::max(waiting, 1),
                                   kShortestStay, kLongestStay);
  if (Clock::now() - first_to_go->second.since < stay) return false;
  Evict(first_to_go);
  return !IsFull();
}

bool Connections::Add(const Accepted& connection) {
  const bool is_unix = connection.peer.host.empty();
  const std::string peer =
      is_unix ? std::to_string(connection.socket.get()) : connection.peer.ToString();
  const Lock lock(mutex_);
  for (ByPeer* connections : {&strangers_, &trusted_}) {
    // Connections to two of this machine's addresses can come from one port.
    const auto twin = connections->find(peer);
    if (twin != connections->end() && twin->second.socket.IsConnected()) return false;
    connections->erase(peer);
  }
  if (IsFull()) return false;
  (is_unix ? trusted_ : strangers_)
      .emplace(peer, Connection{WatchedSocket(connection.socket), connection.peer.host});
  return true;
}

void Connections::Vouch(const std::string& peer, Time as_of,
                        absl::FunctionRef<Recheck()> make_recheck) {
  const Lock lock(mutex_);
  const auto found = strangers_.find(peer);
  if (found == strangers_.end() || found->second.accepted > as_of) return;
  found->second.recheck = make_recheck();
  trusted_.insert(strangers_.extract(found));
}

void Connections::HangUpOnStranger(const std::string& peer, Time as_of) {
  const Lock lock(mutex_);
  const auto found = strangers_.find(peer);
  if (found != strangers_.end() && found->second.accepted <= as_of) Evict(found);
}

void Connections::HangUpOnAll() {
  const Lock lock(mutex_);
  for (const ByPeer* connections : {&strangers_, &trusted_}) {
    for (const auto& [peer, connection] : *connections) connection.socket.HangUp();
  }
}

bool Connections::WeighStrangers() {
  Lock lock(mutex_);
  ForgetClosed(strangers_);
  const ByPeer strangers = strangers_;
  lock.Release();  // New RPCs need it.

  std::vector<std::pair<int64_t, const std::string*>> weights;
  for (const auto& [peer, stranger] : strangers) {
    weights.emplace_back(stranger.socket.BytesReadOrStuck() - stranger.bytes_while_trusted, &peer);
  }
  std::ranges::sort(weights);
  int64_t total = 0;
  for (const auto& [bytes, peer] : weights) {
    total += std::max<int64_t>(bytes, 0);
    if (total > kMaxStrangerBytes) HangUpOnStranger(*peer, Clock::now());
  }
  return !strangers.empty();
}

void Connections::RecheckTrusted() {
  const Lock lock(mutex_);
  ForgetClosed(trusted_);
  absl::erase_if(trusted_, [&](const auto& entry) {
    mutex_.AssertHeld();
    const auto& [peer, connection] = entry;
    const Standing standing = connection.recheck();
    if (standing == Standing::kBanned) connection.socket.HangUp();
    if (standing == Standing::kStranger) {
      strangers_.emplace(peer, Connection{connection.socket, connection.host, connection.accepted,
                                          Clock::now(), connection.socket.BytesReadOrStuck()});
    }
    return standing != Standing::kTrusted;
  });
}

void Connections::ForgetClosed(ByPeer& connections) {
  absl::erase_if(connections, [](const auto& entry) { return !entry.second.socket.IsOpen(); });
}

bool Connections::IsFull() const {
  return std::ssize(strangers_) >= std::min(kMaxStrangers, limit_ - std::ssize(trusted_));
}

void Connections::Evict(ByPeer::iterator stranger) {
  stranger->second.socket.HangUp();
  strangers_.erase(stranger);
}

}  // namespace qlinear
