#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "base/address.h"

namespace httplib {
class Server;
}

namespace qlinear {

// Serves /metrics, /healthz and /readyz from its construction on.
class HttpServer {
 public:
  // All are called on the server's own threads.
  struct Sources {
    std::function<std::string()> metrics;
    std::function<bool()> alive;
    std::function<bool()> ready;
  };

  HttpServer(Address address, Sources sources);
  ~HttpServer();

  // With the real port, if 0 was asked for.
  const Address& address() const { return address_; }

 private:
  Address address_;
  std::unique_ptr<httplib::Server> server_;
  std::jthread listener_;
};

}  // namespace qlinear
