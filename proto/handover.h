// Brings shared memory's descriptor from the server to a client, through an abstract Unix socket.
// That reaches as far as loopback does: one host, or one pod. Nothing here blocks, and failures are
// thrown as `Error`.
#pragma once

#include "base/descriptor.h"
#include "qlinear/v1/linear.pb.h"

namespace qlinear::shm {

// The server's end. Anyone on the machine can see its name, so it takes a ticket too.
class Counter {
 public:
  Counter();

  const v1::AttachResponse& invitation() const { return invitation_; }
  // To whoever has sent the ticket.
  void HandOver(const Descriptor& memory) const;

 private:
  Descriptor socket_;
  v1::AttachResponse invitation_;
};

// The client's end.
class Claim {
 public:
  // Sends the ticket. That fails if the server is on another machine.
  explicit Claim(const v1::AttachResponse& invitation);

  // Once the server has handed it over.
  Descriptor Collect() const;

 private:
  Descriptor socket_;
};

}  // namespace qlinear::shm
