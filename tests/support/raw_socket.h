#pragma once

#include <string>
#include <string_view>

namespace qlinear::test {

// A TCP connection, for what no library would send. It gives up on a peer that makes it wait.
class RawSocket {
 public:
  explicit RawSocket(const std::string& ipv4_and_port);
  RawSocket(const RawSocket&) = delete;
  ~RawSocket();

  // As much as the peer takes.
  void Send(std::string_view bytes) const;
  std::string ReadToEnd() const;

 private:
  int socket_;
};

}  // namespace qlinear::test
