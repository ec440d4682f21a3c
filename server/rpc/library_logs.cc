#include "server/rpc/library_logs.h"

#include <google/protobuf/message.h>
#include <grpc/support/log.h>

#include "base/log.h"
#include "base/names.h"

#if GOOGLE_PROTOBUF_VERSION >= 4022000
#include <absl/log/globals.h>
#include <absl/log/initialize.h>
#include <absl/log/log_sink_registry.h>
#endif

namespace qlinear {

void RouteLibraryLogs() {
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  struct Sink final : absl::LogSink {
    void Send(const absl::LogEntry& entry) override {
      if (entry.log_severity() < absl::LogSeverity::kError ||
          Contains(entry.source_filename(), "protobuf"))
        return;
      Log(Level::kWarning, "grpc", {{"message", entry.text_message()}});
    }
  };
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new Sink);  // gRPC's threads may log until the very end.
#else
  gpr_set_log_function(
      [](gpr_log_func_args* line) { Log(Level::kWarning, "grpc", {{"message", line->message}}); });
  google::protobuf::SetLogHandler(nullptr);
#endif
}

}  // namespace qlinear
