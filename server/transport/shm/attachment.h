// One client's shared memory, as the server sees it.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "proto/shared_memory.h"
#include "server/call/served_call.h"

namespace qlinear::shm {

// The memory, and what the server pays for it.
struct Region {
  Budget::Charge charge;
  Mapping mapping;
  std::shared_ptr<void> pin;
  std::atomic<bool> is_pinned = false;
};

// The client behind an attachment. Its functions are called on any thread.
struct Peer {
  std::shared_ptr<Account> account;
  bool joins_shards = false;
  std::function<void()> wake;
  // Once it is detached, and its last call has ended.
  std::function<void(absl::Status)> on_end;
};

// Its calls keep it alive. Only `Attachments` calls its methods, under a lock.
class Attachment : public std::enable_shared_from_this<Attachment> {
 public:
  Attachment(const Service& service, std::shared_ptr<Region> region, Peer peer)
      : service_(service), peer_(std::move(peer)), region_(std::move(region)) {}
  Attachment(const Attachment&) = delete;
  ~Attachment();

  // The next request, not yet checked. Throws if the client breaks the protocol.
  std::unique_ptr<ServedCall> ReadRequest();
  // See Ring.
  bool MaySleep() { return control().requests.MaySleep(requests_read_); }

  // Calls that have not started are dropped, unless the server is only stopping.
  void End(absl::Status why);

 private:
  class SharedCall;

  Control& control() const { return region_->mapping.control(); }
  void Send(const Reply& reply);

  const Service& service_;
  const Peer peer_;
  std::shared_ptr<Region> region_;
  uint32_t requests_read_ = 0;
  std::atomic<uint32_t> replies_sent_ = 0;
  std::atomic<bool> abandoned_ = false;
  absl::Status end_;
};

}  // namespace qlinear::shm
