#include "server/transport/grpc/library_logs.h"

#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink_registry.h>

#include <atomic>

#include "base/clock.h"
#include "base/log.h"
#include "base/names.h"

namespace qlinear {
namespace {

class Sink final : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    if (entry.log_severity() < absl::LogSeverity::kError ||
        Contains(entry.source_filename(), "protobuf") || Clock::now() < quiet_until_.load())
      return;
    quiet_until_ = Clock::now() + std::chrono::seconds(1);
    Log(Level::kWarning, "grpc", {{"message", entry.text_message()}});
  }

  std::atomic<Time> quiet_until_;
};

}  // namespace

void RouteLibraryLogs() {
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new Sink);  // gRPC's threads may log until the very end.
}

}  // namespace qlinear
