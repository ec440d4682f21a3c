#pragma once

#include <atomic>
#include <cstdint>

#include "base/error.h"
#include "base/thread_pool.h"
#include "kernels/backend.h"
#include "server/access/access.h"
#include "server/checkpoint/file.h"
#include "server/engine/engine.h"
#include "server/model/registry.h"
#include "server/rpc/budget.h"
#include "server/telemetry/metrics.h"

namespace qlinear {

// A server only ever moves down this list.
enum class Phase : uint8_t { kLoading, kServing, kStopping, kFailed };

// The parts of a server that its RPCs use.
struct Context {
  Backend& backend;
  Registry& registry;
  Engine& engine;
  Metrics& metrics;
  Access& access;
  Budget& budget;
  const Root& model_root;
  Shard shard;
  const std::atomic<Phase>& phase;
  ThreadPool& loader;  // One thread, so that a load's check of free memory holds.
  ThreadPool& clerk;   // Writes listings, which can be long.

  bool stopping() const { return phase >= Phase::kStopping; }

  absl::Status Readiness() const {
    switch (phase) {
      case Phase::kLoading: return absl::UnavailableError("the server is still loading its models");
      case Phase::kServing: return absl::OkStatus();
      case Phase::kStopping: return absl::UnavailableError("the server is shutting down");
      default: return absl::UnavailableError("the server has failed, and is about to exit");
    }
  }
};

}  // namespace qlinear
