// Who may call what.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/address.h"
#include "server/access/tls.h"
#include "server/access/token_set.h"

namespace qlinear {

struct AccessOptions {
  std::string token_file;
  std::string admin_token_file;
  TlsFiles tls;
  bool plaintext = false;
  bool insecure = false;
};

// Each may do what those before it may.
enum class Role : uint8_t { kBanned, kAnyone, kUser, kAdmin };

// What a caller has shown.
struct Caller {
  std::string_view authorization;  // That header's value.
  std::string_view certificate;    // These two in PEM, under mutual TLS.
  std::string_view chain;
};

// Thread-safe.
class Access {
 public:
  // Refuses to leave a listener beyond loopback open or unencrypted, unless that is asked for.
  Access(const AccessOptions& options, const Address& listener);

  // Null without TLS.
  const Tls* tls() const { return tls_ ? &*tls_ : nullptr; }
  bool checks_certificates() const { return tls_ && tls_->checks_clients(); }
  // Whether every caller is a user.
  bool is_open() const { return !users_ && !checks_certificates(); }

  Role RoleOf(const Caller& caller) const;
  // Throws UNAUTHENTICATED or PERMISSION_DENIED if `role`, the caller's, is not enough.
  static void Demand(Role needed, Role role, const Caller& caller);

  // Follows the files. Called by one thread.
  void Reload();

 private:
  bool local_;
  std::optional<TokenSet> users_;
  std::optional<TokenSet> admins_;
  std::optional<Tls> tls_;
};

}  // namespace qlinear
