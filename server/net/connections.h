// Keeps callers without a token from crowding out those with one.
//
// A connection is a stranger until someone vouches for it. Strangers share a fixed number of places
// and bytes, and each newcomer takes the place of an old one.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <cstdint>
#include <functional>
#include <string>

#include "base/clock.h"
#include "base/mutex.h"
#include "server/net/socket.h"

namespace qlinear {

enum class Standing : uint8_t { kTrusted, kStranger, kBanned };

// Thread-safe. A `peer` is the other end's Address, as text.
class Connections {
 public:
  using Recheck = std::function<Standing()>;

  explicit Connections(int64_t limit) : limit_(limit) {}

  // False if the stranger that would have to go has had no time to prove itself.
  bool MakeRoom(int waiting);
  // False if it must be closed. Those on a Unix socket have no name to vouch for, and are trusted.
  bool Add(const Accepted& connection);

  // These mean the peer's connection as of a time, since a later one can have the same port.
  // `make_recheck` is only called for a stranger.
  void Vouch(const std::string& peer, Time as_of, absl::FunctionRef<Recheck()> make_recheck);
  void HangUpOnStranger(const std::string& peer, Time as_of);
  void HangUpOnAll();

  // Hangs up on the heaviest strangers until the rest are light enough. False if none is left.
  bool WeighStrangers();
  void RecheckTrusted();

 private:
  struct Connection {
    WatchedSocket socket;
    std::string host;
    Time accepted = Clock::now();
    Time since = accepted;  // As a stranger.
    int64_t bytes_while_trusted = 0;
    Recheck recheck = [] { return Standing::kTrusted; };
  };
  using ByPeer = absl::flat_hash_map<std::string, Connection>;

  static void ForgetClosed(ByPeer& connections);
  bool IsFull() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Evict(ByPeer::iterator stranger) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const int64_t limit_;
  Mutex mutex_;
  ByPeer strangers_ ABSL_GUARDED_BY(mutex_);
  ByPeer trusted_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace qlinear
