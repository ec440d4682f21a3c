#pragma once

#include <absl/status/status.h>

#include <functional>
#include <thread>

#include "base/address.h"
#include "server/net/connections.h"

namespace qlinear {

struct ListenerOptions {
  Address address;
  bool both_families = false;  // See Listen.
  int64_t max_connections = 0;
  // Called once, on the listener's thread, if it will never accept again.
  std::function<void(const absl::Status&)> on_death;
};

// Accepts connections on a thread of its own, within the limits of `Connections`. The libraries'
// own listeners accept until descriptors run out.
class Listener {
 public:
  using Serve = std::function<void(Descriptor)>;

  explicit Listener(ListenerOptions options);
  ~Listener() { Stop(); }

  // With the real port, if 0 was asked for.
  const Address& address() const { return options_.address; }
  Connections& connections() { return connections_; }

  void Start(Serve serve);
  // New connections are refused, and the others go on.
  void Stop();

 private:
  void Run(const std::stop_token& stop, const Serve& serve);
  bool AcceptOne(const Serve& serve);

  ListenerOptions options_;
  Descriptor socket_;
  Connections connections_;
  bool short_of_descriptors_ = false;
  std::jthread thread_;
};

}  // namespace qlinear
