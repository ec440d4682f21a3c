#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

namespace qlinear {

// All in PEM.
struct TlsOptions {
  std::string root_certificates;  // Empty trusts the system's.
  std::string certificate;        // With its key, for mutual TLS.
  std::string key;
};

// How Gemv and FeedForward calls travel. The results have the same bits.
enum class Transport : uint8_t {
  kAuto,  // Shared memory to a server on this machine that offers it, and otherwise gRPC.
  kGrpc,
  kSharedMemory,  // Calls fail where it cannot be had.
};

struct ClientOptions {
  // "HOST:PORT" or "unix:PATH", or several with commas. Each address of each name is a replica.
  std::string address = "127.0.0.1:50051";
  // In place of `address`: one of those for each shard, in any order.
  std::vector<std::string> shards;
  std::string token;
  std::optional<TlsOptions> tls;
  // For each call, retries included.
  std::chrono::nanoseconds timeout = std::chrono::seconds(60);
  // Tries again after UNAVAILABLE, so that a restart of the server loses no call.
  bool retry = true;
  // One RPC for each call, instead of shared memory or the faster Compute stream.
  bool unary = false;
  // In place of DNS: the numeric addresses of a "HOST:PORT", or none if it cannot tell. It runs on
  // a thread of its own, every few seconds while calls are made, and may outlast the client.
  std::function<std::vector<std::string>(const std::string&)> resolve;
  // A client keeps to one version of a model while any replica has it, and then moves on. With
  // this it never does: its calls then fail with FAILED_PRECONDITION.
  bool pin = false;
  Transport transport = Transport::kAuto;
};

struct CallOptions {
  std::optional<std::chrono::nanoseconds> timeout;  // Replaces the client's.
  std::stop_token stop;                             // Ends the call with CANCELLED.
  // A blocking call runs this on its own thread every 50 ms, for signals and the like. If it
  // throws, the call is cancelled, and throws the same.
  std::function<void()> while_waiting;
};

}  // namespace qlinear
