// The system calls behind listening, and behind watching connections that a library serves.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "base/address.h"
#include "base/descriptor.h"

namespace qlinear {

// Raises this process's limit of descriptors as far as it may, and returns it.
int64_t RaiseDescriptorLimit();

// Does not block, and has no port in common with another server. Fills in a port of 0. With
// `both_families`, a wildcard stands for IPv4 and IPv6 alike.
Descriptor Listen(Address& address, bool both_families);

struct Accepted {
  Descriptor socket;  // Does not block.
  Address peer;       // Empty for a Unix socket.
};
// Empty if the attempt came to nothing. Throws RESOURCE_EXHAUSTED while descriptors or memory are
// short, and UNAVAILABLE if the socket will never accept again.
std::optional<Accepted> Accept(const Descriptor& listening);
// How many TCP connections have yet to be accepted.
int CountWaiting(const Descriptor& listening);

// A socket that its owner may close at any time, after which its number may mean another file.
class WatchedSocket {
 public:
  explicit WatchedSocket(const Descriptor& socket);

  bool IsOpen() const;
  // Its owner may not have noticed yet that the peer has reset it.
  bool IsConnected() const;
  // What the owner has read so far, and what it has written that the peer has not taken yet.
  int64_t BytesReadOrStuck() const;
  // The owner sees the peer leave.
  void HangUp() const;

 private:
  int number_;
  ino_t inode_;
};

}  // namespace qlinear
