#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "base/clock.h"

namespace qlinear {

// All in PEM.
struct TlsOptions {
  std::string root_certificates;  // Empty trusts the system's.
  std::string certificate;        // With its key, for mutual TLS.
  std::string key;
};

struct ClientOptions {
  std::string address = "127.0.0.1:50051";  // Or "unix:PATH".
  std::string token;
  std::optional<TlsOptions> tls;

  // For each call, retries included.
  Duration timeout = std::chrono::seconds(60);
  // Tries again after UNAVAILABLE, so that a restart of the server loses no call.
  bool retry = true;
  // One RPC for each call, instead of the faster Compute stream.
  bool unary = false;
};

struct CallOptions {
  std::optional<Duration> timeout;  // Replaces the client's.
};

}  // namespace qlinear
