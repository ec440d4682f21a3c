#pragma once

#include <atomic>
#include <cstdint>

#include "server/call/budget.h"
#include "server/engine/engine.h"
#include "server/model/registry.h"
#include "server/telemetry/metrics.h"

namespace qlinear {

// A server only ever moves down this list.
enum class Phase : uint8_t { kLoading, kServing, kStopping, kFailed };

// The parts of a server that a call uses.
struct Service {
  Backend& backend;
  Registry& registry;
  Engine& engine;
  Metrics& metrics;
  Budget& budget;
  const std::atomic<Phase>& phase;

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
