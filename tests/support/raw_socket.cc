#include "tests/support/raw_socket.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "base/error.h"

namespace qlinear::test {

RawSocket::RawSocket(const std::string& ipv4_and_port)
    : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  Require(socket_ >= 0, "out of descriptors");
  const timeval patience{.tv_sec = 20};
  for (const int direction : {SO_SNDTIMEO, SO_RCVTIMEO})
    setsockopt(socket_, SOL_SOCKET, direction, &patience, sizeof(patience));
  const size_t colon = ipv4_and_port.find(':');
  const sockaddr_in address{.sin_family = AF_INET,
                            .sin_port = htons(std::stoi(ipv4_and_port.substr(colon + 1))),
                            .sin_addr = {inet_addr(ipv4_and_port.substr(0, colon).c_str())}};
  // A refusal shows as an empty reply.
  std::ignore = connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof(address));
}

RawSocket::~RawSocket() { close(socket_); }

void RawSocket::Send(std::string_view bytes) const {
  send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

std::string RawSocket::ReadToEnd() const {
  std::string all;
  std::array<char, 16384> piece{};
  for (ssize_t size = 0; (size = read(socket_, piece.data(), piece.size())) > 0;)
    all.append(piece.data(), size);
  return all;
}

}  // namespace qlinear::test
