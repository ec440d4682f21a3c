#pragma once

#include <functional>
#include <memory>
#include <string>

#include "server/net/listener.h"

namespace qlinear {

// Serves /metrics, /healthz and /readyz from its construction on. No client holds a thread, and no
// probe waits for a scrape.
class HttpServer {
 public:
  // All are called on the server's own threads.
  struct Sources {
    std::function<std::string()> metrics;
    std::function<bool()> alive;
    std::function<bool()> ready;
  };

  HttpServer(ListenerOptions options, Sources sources);
  ~HttpServer();

  const Address& address() const { return listener_.address(); }

 private:
  class Exchanges;

  std::unique_ptr<Exchanges> exchanges_;
  Listener listener_;
};

}  // namespace qlinear
