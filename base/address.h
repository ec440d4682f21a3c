#pragma once

#include <string>
#include <vector>

namespace qlinear {

// One numeric host and a port, or a Unix socket.
struct Address {
  // "host:port", "[ipv6]:port" or "unix:PATH". A name is resolved to one address, IPv4 if it has
  // one.
  static Address Resolve(const std::string& text) { return ResolveAll(text).front(); }
  // All of a name's IPv4 addresses or, without any, its IPv6 ones.
  static std::vector<Address> ResolveAll(const std::string& text);

  bool is_unix() const { return !socket_path.empty(); }
  // Whether only this machine can connect.
  bool is_local() const { return is_unix() || host == "::1" || host.starts_with("127."); }
  std::string ToString() const;

  std::string host;
  int port = 0;
  std::string socket_path;
};

}  // namespace qlinear
