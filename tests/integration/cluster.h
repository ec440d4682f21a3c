#pragma once

#include <list>

#include "tests/integration/harness.h"

namespace qlinear::test {

// One real server for each shard.
class Cluster {
 public:
  Cluster(int shards, const Words& flags) {
    for (int i = 0; i < shards; ++i) {
      Words own = flags;
      own.insert(own.end(), {"--shard", fmt::format("{}/{}", i, shards)});
      options_.shards.push_back(
          servers_.emplace_back(own, ServerProcess::Until::kListening).address());
    }
    for (ServerProcess& server : servers_) server.AwaitLog("ready");
    std::ranges::reverse(options_.shards);  // Their order must not matter.
  }

  const std::list<ServerProcess>& servers() const { return servers_; }
  const ClientOptions& options() const { return options_; }

 private:
  std::list<ServerProcess> servers_;
  ClientOptions options_{.retry = false};
};

}  // namespace qlinear::test
