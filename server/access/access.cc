#include "server/access/access.h"

#include <absl/strings/match.h>

#include "base/error.h"

namespace qlinear {
namespace {

std::string_view TokenOf(const Caller& caller) {
  constexpr std::string_view kScheme = "Bearer ";
  return absl::StartsWithIgnoreCase(caller.authorization, kScheme)
             ? caller.authorization.substr(kScheme.size())
             : "";
}

}  // namespace

Access::Access(const AccessOptions& options, const Address& listener)
    : local_(listener.is_local()) {
  if (!options.token_file.empty()) users_.emplace(options.token_file);
  if (!options.admin_token_file.empty()) admins_.emplace(options.admin_token_file);
  if (!options.tls.certificate.empty()) tls_.emplace(options.tls);
  if (local_ || options.insecure) return;
  Require(!is_open(),
          "anyone who reaches {} could read the weights: give --token-file or --tls-client-ca, or "
          "--insecure to allow that",
          listener.ToString());
  Require(tls_ || options.plaintext,
          "tokens and weights would reach {} unencrypted: give --tls-cert and --tls-key, or "
          "--plaintext to allow that",
          listener.ToString());
}

Role Access::RoleOf(const Caller& caller) const {
  if (checks_certificates() && !tls_->Trusts(caller.certificate, caller.chain))
    return Role::kBanned;
  const std::string_view token = TokenOf(caller);
  if (admins_ && admins_->Contains(token)) return Role::kAdmin;
  if (users_ && !users_->Contains(token)) return Role::kAnyone;
  return local_ && !admins_ ? Role::kAdmin : Role::kUser;
}

void Access::Demand(Role needed, Role role, const Caller& caller) {
  if (role >= needed) return;
  switch (role) {
    case Role::kBanned: Fail(Code::kUnauthenticated, "the certificate's CA is no longer trusted");
    case Role::kAnyone:
      Fail(Code::kUnauthenticated, "{}",
           TokenOf(caller).empty() ? "a bearer token is needed" : "unknown token");
    default:
      Fail(Code::kPermissionDenied, "this call needs a token from the server's --admin-token-file");
  }
}

void Access::Reload() {
  if (users_) users_->Reload();
  if (admins_) admins_->Reload();
  if (tls_) tls_->Reload();
}

}  // namespace qlinear
