// Who may call what.
#pragma once

#include <grpcpp/security/server_credentials.h>

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/address.h"

namespace qlinear {

struct AccessOptions {
  std::string token_file;
  std::string admin_token_file;
  std::string tls_cert;
  std::string tls_key;
  std::string tls_client_ca;
  bool insecure = false;
};

enum class Role : uint8_t { kAnyone, kUser, kAdmin };

// The tokens of one file, kept as digests so that comparing them takes constant time. Thread-safe.
class TokenSet {
 public:
  // An empty path gives a set that is not in use.
  explicit TokenSet(std::string path);

  bool in_use() const { return !path_.empty(); }
  bool Contains(std::string_view token) const;
  // A file that cannot be read leaves the tokens as they are. Called by one thread.
  void Reload();

 private:
  using Digest = std::array<uint8_t, 32>;

  static Digest DigestOf(std::string_view token);
  std::vector<Digest> Read() const;

  std::string path_;
  bool unreadable_ = false;
  mutable std::mutex mutex_;
  std::vector<Digest> digests_;
};

class Access {
 public:
  // Refuses to leave a listener beyond loopback open to anyone, unless that is asked for.
  Access(AccessOptions options, const Address& listener);

  // They follow the certificate files as those change.
  std::shared_ptr<grpc::ServerCredentials> Credentials() const;

  // `authorization` is that header's value. Throws UNAUTHENTICATED or PERMISSION_DENIED.
  void Check(Role role, std::string_view authorization) const;
  void ReloadTokens();

 private:
  AccessOptions options_;
  bool local_;
  TokenSet users_;
  TokenSet admins_;
};

}  // namespace qlinear
