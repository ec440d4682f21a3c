#include "server/call/account.h"

namespace qlinear {

std::shared_ptr<Account> Accounts::Of(const std::string& client) {
  if (client.empty()) return std::make_shared<Account>(server_);
  const Lock lock(mutex_);
  if (accounts_.size() >= size_to_prune_at_) {
    absl::erase_if(accounts_, [](const auto& entry) { return entry.second.expired(); });
    size_to_prune_at_ = 2 * accounts_.size() + 64;
  }
  std::weak_ptr<Account>& known = accounts_[client];
  std::shared_ptr<Account> account = known.lock();
  if (account == nullptr) known = account = std::make_shared<Account>(server_);
  return account;
}

}  // namespace qlinear
