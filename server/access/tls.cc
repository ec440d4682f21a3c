#include "server/access/tls.h"

#include <fmt/chrono.h>

#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/token_file.h"

namespace qlinear {
namespace {

namespace experimental = grpc::experimental;

std::chrono::sys_seconds Now() {
  return std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
}

}  // namespace

Tls::Tls(TlsFiles files)
    : files_(std::move(files)),
      provider_(std::make_shared<experimental::InMemoryCertificateProvider>()) {
  ReadPair();
  if (files_.client_ca.empty()) return;
  authorities_.emplace(files_.client_ca, AreWholeCertificates);
  Require(AreWholeCertificates(authorities_->text()), "{}: expected PEM certificates",
          files_.client_ca);
  UseAuthorities();
}

std::shared_ptr<grpc::ServerCredentials> Tls::Credentials() const {
  auto options = experimental::TlsServerCredentialsOptions::Create(provider_).value();
  if (checks_clients()) {
    options.set_root_certificate_provider(provider_);
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return experimental::TlsServerCredentials(options);
}

bool Tls::Trusts(std::string_view certificate, std::string_view chain) const {
  constexpr size_t kMostRemembered = 4096;
  const Lock lock(mutex_);
  if (const auto known = clients_.find(certificate);
      known != clients_.end() && (known->second.trusted || known->second.chain.ends_with(chain))) {
    return known->second.trusted;
  }
  if (clients_.size() == kMostRemembered) clients_.clear();
  Client& client = clients_[certificate];
  client.chain = fmt::format("{}{}", certificate, chain);
  return client.trusted = LeadsTo(client.chain, trusted_);
}

void Tls::Reload() {
  const std::string complaint(Catch([&] { ReadPair(); }).message());
  if (std::exchange(last_complaint_, complaint) != complaint && !complaint.empty()) {
    Log(Level::kError, "keeping the old certificate", {{"cause", complaint}});
  }
  const bool expired = Now() > expiry();
  if (!std::exchange(reported_expiry_, expired) && expired) {
    Log(Level::kError, "the certificate has expired",
        {{"file", files_.certificate}, {"at", fmt::format("{:%FT%TZ}", expiry())}});
  }
  if (!authorities_ || !authorities_->Reload()) return;
  UseAuthorities();
  Log(Level::kInfo, "client CAs changed", {{"file", files_.client_ca}});
}

void Tls::ReadPair() {
  std::string chain = ReadSmallFile(files_.certificate);
  std::string key = ReadSmallFile(files_.key);
  if (!chain_.empty() && chain == chain_ && key == key_) return;
  Require(AreWholeCertificates(chain), "{}: expected a PEM certificate", files_.certificate);
  Require(IsKeyOf(key, chain), "{}: expected the unencrypted PEM key of {}", files_.key,
          files_.certificate);
  const Validity validity = ValidityOf(chain);
  Require(validity.Covers(Now()) || Now() > expiry(), "{}: it is valid from {:%FT%TZ} to {:%FT%TZ}",
          files_.certificate, validity.begin, validity.end);
  ThrowIfError(provider_->UpdateIdentityKeyCertPair(
      std::vector<experimental::IdentityKeyOrSignerCertPair>{{key, chain}}));
  if (!chain_.empty()) Log(Level::kInfo, "certificate changed", {{"file", files_.certificate}});
  chain_ = std::move(chain);
  key_ = std::move(key);
  expiry_ = validity.end;
}

// Without a whole file handshakes go by the last one, and Trusts turns their clients away.
void Tls::UseAuthorities() {
  const std::string& text = authorities_->text();
  if (AreWholeCertificates(text)) provider_->UpdateRoot(text).IgnoreError();
  const Lock lock(mutex_);
  trusted_ = text;
  for (auto& [certificate, client] : clients_) client.trusted = LeadsTo(client.chain, trusted_);
}

}  // namespace qlinear
