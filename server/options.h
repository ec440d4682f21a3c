// The command line of qlinear-server.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/clock.h"
#include "server/access/access.h"
#include "server/model/loader.h"

namespace qlinear {

struct ServerOptions {
  std::vector<LoadOptions> models;
  std::string model_root;
  Shard shard;
  std::string device = "auto";
  bool check = false;
  bool json = false;

  std::string listen = "127.0.0.1:50051";
  std::string http_listen = "127.0.0.1:9400";
  bool shared_memory = true;
  AccessOptions access;

  int lanes = 0;  // 0 suits the device.
  bool launch_early = true;
  size_t max_queue = 4096;
  int64_t max_bytes_in_flight = 2048 * kMiB;
  double write_timeout = 30;  // Seconds, like the next two.
  double hang_timeout = 20;
  double shutdown_timeout = 20;
  std::string log_format = "text";
};

// Exits after --help, --version or a mistake.
ServerOptions ParseCommandLine(int argc, char** argv);

}  // namespace qlinear
