// The clients that make their calls in shared memory.
#pragma once

#include <memory>
#include <vector>

#include "base/mutex.h"
#include "base/thread_pool.h"
#include "server/transport/shm/attachment.h"

namespace qlinear::shm {

// Thread-safe. Every attachment must have ended before it is destroyed.
class Attachments {
 public:
  // Shared memory may take half of the budget, or none of it.
  Attachments(const Service& service, bool offered);

  int64_t bytes() const { return budget_.used(); }

  // Sets aside what one attachment takes. Throws if there is none to be had.
  Budget::Charge Reserve();
  // `memory` is from NewMemory. The result is only a handle for Detach.
  std::weak_ptr<Attachment> Attach(Budget::Charge charge, const Descriptor& memory, Peer peer);
  // No further request of its is read. See Attachment::End.
  void Detach(const std::weak_ptr<Attachment>& handle, absl::Status why);

  // Submits some of the requests that have come, from all clients in turn, for the calling thread
  // to poll. False if there were none.
  bool Poll();
  // Has each client wake the server with its next request. False if one has come already.
  bool MaySleep();

 private:
  static constexpr size_t kMostAtOnce = 32;
  using Calls = absl::InlinedVector<std::unique_ptr<ServedCall>, kMostAtOnce>;

  Calls ReadRequests();

  const Service& service_;
  const bool offered_;
  Budget budget_;
  // Pinning and unmapping take milliseconds. Until its memory is pinned, a call's rows are copied.
  ThreadPool caretaker_{1};

  Mutex mutex_;
  std::vector<std::shared_ptr<Attachment>> attached_ ABSL_GUARDED_BY(mutex_);
  size_t turn_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace qlinear::shm
