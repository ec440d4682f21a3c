#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "kernels/backend.h"
#include "server/engine/engine.h"
#include "server/model/registry.h"

namespace qlinear {

enum class Via : uint8_t { kGrpc, kSharedMemory };

// Labels never come from a client: `rpc` is a literal, and `model` is a loaded model's name or
// empty.
struct CallReport {
  std::string_view rpc;
  Via transport = Via::kGrpc;
  std::string_view model;
  absl::StatusCode code = absl::StatusCode::kOk;
  std::optional<Duration> total;
  // Both are set for calls that reached the device.
  std::optional<Duration> queued;
  Duration on_device{};
  const Share* client = nullptr;  // Only to tell clients apart.
};

// What is read at the moment of a scrape.
struct Snapshot {
  bool ready = false;
  int lanes = 0;
  int lanes_in_use = 0;
  int queued_calls = 0;
  int64_t open_rpcs = 0;
  int64_t bytes_in_flight = 0;
  int64_t shared_memory_bytes = 0;
  MemoryUse memory;
  std::vector<ModelHandle> models;
  std::optional<std::chrono::sys_seconds> certificate_expiry;
};

// Thread-safe.
class Metrics {
 public:
  Metrics(const Backend& backend, Shard shard);
  ~Metrics();

  void Record(const CallReport& call);
  void Record(const PassReport& pass);
  void Record(EarlyOutcome outcome);
  // Records the mean wait of the client that has waited longest since the last time.
  void RankClients();

  // In Prometheus's text format. Forgets the series of models that are no longer loaded.
  std::string Scrape(const Snapshot& snapshot);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace qlinear
