// The server's certificate and its clients' authorities, as their files change.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/security/tls_certificate_provider.h>

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/mutex.h"
#include "server/access/certificates.h"
#include "server/access/watched_file.h"

namespace qlinear {

struct TlsFiles {
  std::string certificate;
  std::string key;
  std::string client_ca;  // May be empty.
};

// Thread-safe. gRPC's own watcher would take up whatever the files hold.
class Tls {
 public:
  explicit Tls(TlsFiles files);

  std::shared_ptr<grpc::ServerCredentials> Credentials() const;
  std::chrono::sys_seconds expiry() const { return expiry_; }
  bool checks_clients() const { return authorities_.has_value(); }
  // Whether a client that has passed the handshake still would. `chain` may be empty once it has
  // been seen, as it is in a resumed session.
  bool Trusts(std::string_view certificate, std::string_view chain) const;

  // Called by one thread.
  void Reload();

 private:
  struct Client {
    std::string chain;
    bool trusted = false;
  };

  // Throws, and keeps the pair that is in use, unless the files hold a good one.
  void ReadPair();
  void UseAuthorities();

  TlsFiles files_;
  std::shared_ptr<grpc::experimental::InMemoryCertificateProvider> provider_;
  std::string chain_;
  std::string key_;
  std::atomic<std::chrono::sys_seconds> expiry_;
  std::string last_complaint_;
  bool reported_expiry_ = false;
  std::optional<WatchedFile> authorities_;

  mutable Mutex mutex_;
  std::string trusted_ ABSL_GUARDED_BY(mutex_);
  mutable absl::flat_hash_map<std::string, Client> clients_
      ABSL_GUARDED_BY(mutex_);  // By certificate.
};

}  // namespace qlinear
