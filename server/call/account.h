// What each client has of the queue and the budget, so that none can starve another.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <string>

#include "base/mutex.h"
#include "server/call/budget.h"
#include "server/engine/fair_queue.h"

namespace qlinear {

struct Account {
  explicit Account(Budget& server) : budget("this client", Budget::kFairShare, &server) {}

  Budget budget;
  Share share;
};

// Thread-safe.
class Accounts {
 public:
  explicit Accounts(Budget& server) : server_(server) {}

  // The same one for as long as anyone holds it. A client without a name gets a new one.
  std::shared_ptr<Account> Of(const std::string& client);

 private:
  Budget& server_;
  Mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<Account>> accounts_ ABSL_GUARDED_BY(mutex_);
  size_t size_to_prune_at_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace qlinear
