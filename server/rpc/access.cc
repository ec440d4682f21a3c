#include "server/rpc/access.h"

#include <absl/strings/match.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/token_file.h"

namespace qlinear {
namespace {

// gRPC would start with bad files, and fail every handshake.
void CheckTlsFiles(const AccessOptions& options) {
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> tls(SSL_CTX_new(TLS_server_method()),
                                                         SSL_CTX_free);
  SSL_CTX_set_default_passwd_cb(tls.get(), [](char*, int, int, void*) { return 0; });  // No prompt.
  Require(SSL_CTX_use_certificate_chain_file(tls.get(), options.tls_cert.c_str()) == 1,
          "{}: expected a PEM certificate", options.tls_cert);
  Require(SSL_CTX_use_PrivateKey_file(tls.get(), options.tls_key.c_str(), SSL_FILETYPE_PEM) == 1 &&
              SSL_CTX_check_private_key(tls.get()) == 1,
          "{}: expected the unencrypted PEM key of {}", options.tls_key, options.tls_cert);
  Require(options.tls_client_ca.empty() ||
              SSL_CTX_load_verify_file(tls.get(), options.tls_client_ca.c_str()) == 1,
          "{}: expected PEM certificates", options.tls_client_ca);
}

std::string_view BearerToken(std::string_view authorization) {
  constexpr absl::string_view kScheme = "Bearer ";
  const bool is_bearer =
      absl::StartsWithIgnoreCase({authorization.data(), authorization.size()}, kScheme);
  return is_bearer ? authorization.substr(kScheme.size()) : "";
}

}  // namespace

TokenSet::TokenSet(std::string path) : path_(std::move(path)) {
  if (in_use()) digests_ = Read();
}

TokenSet::Digest TokenSet::DigestOf(std::string_view token) {
  Digest digest;
  SHA256(reinterpret_cast<const uint8_t*>(token.data()), token.size(), digest.data());
  return digest;
}

std::vector<TokenSet::Digest> TokenSet::Read() const {
  std::vector<Digest> digests;
  for (const std::string& token : ReadTokenFile(path_)) digests.push_back(DigestOf(token));
  return digests;
}

bool TokenSet::Contains(std::string_view token) const {
  if (!in_use()) return false;
  const Digest digest = DigestOf(token);
  const std::lock_guard lock(mutex_);
  bool found = false;
  for (const Digest& known : digests_) {
    found |= CRYPTO_memcmp(known.data(), digest.data(), digest.size()) == 0;
  }
  return found;
}

void TokenSet::Reload() {
  if (!in_use()) return;
  std::vector<Digest> digests;
  const absl::Status status = Catch([&] { digests = Read(); });
  if (!status.ok() && !unreadable_) {
    Log(Level::kError, "keeping the old tokens", {{"cause", MessageOf(status)}});
  }
  unreadable_ = !status.ok();
  if (unreadable_ || digests == digests_) return;
  Log(Level::kInfo, "tokens changed", {{"file", path_}});
  const std::lock_guard lock(mutex_);
  digests_ = std::move(digests);
}

Access::Access(AccessOptions options, const Address& listener)
    : options_(std::move(options)),
      local_(listener.is_local()),
      users_(options_.token_file),
      admins_(options_.admin_token_file) {
  Require(local_ || users_.in_use() || !options_.tls_client_ca.empty() || options_.insecure,
          "anyone who reaches {} could read the weights: give --token-file or --tls-client-ca, or "
          "--insecure to allow that",
          listener.ToString());
  if (!options_.tls_cert.empty()) {
    CheckTlsFiles(options_);
  } else if (!local_) {
    Log(Level::kWarning, "without --tls-cert, tokens and weights cross the network unencrypted");
  }
}

std::shared_ptr<grpc::ServerCredentials> Access::Credentials() const {
  if (options_.tls_cert.empty()) return grpc::InsecureServerCredentials();
  namespace tls = grpc::experimental;
  tls::TlsServerCredentialsOptions files(std::make_shared<tls::FileWatcherCertificateProvider>(
      options_.tls_key, options_.tls_cert, options_.tls_client_ca, /*refresh_interval_sec=*/1));
  files.watch_identity_key_cert_pairs();
  if (!options_.tls_client_ca.empty()) {
    files.watch_root_certs();
    files.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return tls::TlsServerCredentials(files);
}

void Access::Check(Role role, std::string_view authorization) const {
  if (role == Role::kAnyone) return;
  const std::string_view token = BearerToken(authorization);
  const bool as_user = !users_.in_use() || users_.Contains(token);
  const bool user_will_do = role == Role::kUser || (local_ && !admins_.in_use());
  if ((as_user && user_will_do) || admins_.Contains(token)) return;
  if (!as_user) {
    Fail(Code::kUnauthenticated, "{}",
         token.empty() ? "a bearer token is needed" : "unknown token");
  }
  Fail(Code::kPermissionDenied, "this call needs a token from the server's --admin-token-file");
}

void Access::ReloadTokens() {
  users_.Reload();
  admins_.Reload();
}

}  // namespace qlinear
