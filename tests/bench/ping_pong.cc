#include "tests/bench/ping_pong.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/error.h"

namespace qlinear::bench {
namespace {

using Message = std::array<char, 8192>;

void Send(int socket, const Message& message) {
  Require(send(socket, message.data(), message.size(), 0) == std::ssize(message), "send failed");
}

void Receive(int socket, Message& message) {
  for (ssize_t have = 0; have < std::ssize(message);) {
    have += std::max<ssize_t>(recv(socket, &message[have], message.size() - have, MSG_DONTWAIT), 0);
  }
}

std::array<int, 2> ConnectedSockets() {
  sockaddr_in loopback{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* address = reinterpret_cast<sockaddr*>(&loopback);
  socklen_t size = sizeof(loopback);
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int client = socket(AF_INET, SOCK_STREAM, 0);
  Require(bind(listener, address, size) == 0 && listen(listener, 1) == 0 &&
              getsockname(listener, address, &size) == 0 && connect(client, address, size) == 0,
          "cannot connect over loopback");
  const std::array ends{client, accept(listener, nullptr, nullptr)};
  close(listener);
  const int on = 1;
  for (const int end : ends) setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  return ends;
}

}  // namespace

double PingPongMicroseconds() {
  constexpr int kTrips = 20'000;
  const std::array<int, 2> ends = ConnectedSockets();
  std::jthread echo([&] {
    Message message{};
    for (int i = 0; i < kTrips; ++i) {
      Receive(ends[1], message);
      Send(ends[1], message);
    }
  });
  Message message{};
  std::vector<double> seconds(kTrips);
  for (double& trip : seconds) {
    const Time start = Clock::now();
    Send(ends[0], message);
    Receive(ends[0], message);
    trip = InSeconds(Clock::now() - start);
  }
  echo.join();
  for (const int end : ends) close(end);
  std::ranges::sort(seconds);
  return 1e6 * seconds[kTrips / 2];
}

}  // namespace qlinear::bench
