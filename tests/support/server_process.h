#pragma once

#include <string>
#include <string_view>

#include "qlinear/options.h"
#include "tests/support/process.h"

namespace qlinear::test {

// False if QLINEAR_TEST_GRPC is set. Servers then offer none, so their clients stay on gRPC.
bool SharesMemory();

// `flags`, after the defaults that they do not replace: the CPU, free loopback ports and JSON logs.
Words ServerCommand(const Words& flags, std::string_view program = "qlinear-server");

// The real server, listening. Throws with its log if it does not get that far.
class ServerProcess : public Process {
 public:
  enum class Until : uint8_t { kListening, kReady };

  explicit ServerProcess(const Words& flags, Until until = Until::kReady,
                         std::string_view program = "qlinear-server")
      : ServerProcess(until, ServerCommand(flags, program)) {}
  ServerProcess(Until until, const Words& command);

  const std::string& address() const { return address_; }
  const std::string& http_address() const { return http_address_; }
  // Without retries, so that a test sees each failure.
  ClientOptions options() const { return {.address = address_, .retry = false}; }

  struct Page {
    int status = 0;  // 0 if nothing answered.
    std::string body;
  };
  Page Get(const std::string& path) const;
  // The sum of the series with this name whose labels contain `labels`.
  double Metric(std::string_view name, std::string_view labels = "") const;

  // Returns the line.
  std::string AwaitLog(std::string_view event);
  // With SIGTERM. Returns the exit code.
  int Stop();

 private:
  std::string address_;
  std::string http_address_;
};

struct Identity {
  fs::path certificate;
  fs::path key;
};

// Self-signed, for 127.0.0.1 and NAME.invalid, so it is its own CA. `flags` go to `openssl req`.
Identity MakeIdentity(const fs::path& folder, const std::string& name, const Words& flags = {});

}  // namespace qlinear::test
