// One way for calls to reach one replica.
#pragma once

#include <grpcpp/completion_queue.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "client/cpp/part.h"

namespace qlinear {

struct Arrival {
  uint64_t id = 0;
  Reply reply;
  int64_t reply_bytes_needed = 0;  // Unless this is 0, the call is to be sent again with that room.
};

// What all of a client's carriers share.
struct Depot {
  const ClientOptions& options;
  grpc::CompletionQueue queue;
  std::vector<Arrival> arrivals;
};

// Not thread-safe. It makes progress as the queue's tags are completed.
class Carrier {
 public:
  virtual ~Carrier() = default;

  // False while it has no room. A call that is sent gets one arrival, unless it is withdrawn.
  virtual bool Send(uint64_t id, const Part& part) = 0;
  // Keeps the call from starting, if it is here and there is still time. It may arrive all the
  // same.
  virtual void Withdraw(uint64_t id) = 0;
  // Sends on what it has held back, in case more would follow.
  virtual void Flush() {}
  // As late as possible before each wait.
  virtual void Listen() {}
  virtual void Close() = 0;

  // Whether an event on the queue is worth watching for.
  virtual bool awaits_event() const = 0;
  // Once it carries nothing more, and may be destroyed: why. Its calls have failed with that.
  const std::optional<absl::Status>& end() const { return end_; }

 protected:
  std::optional<absl::Status> end_;
};

}  // namespace qlinear
