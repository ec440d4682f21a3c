#include "server/net/listener.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <future>

#include "tests/support/testing.h"

namespace qlinear::test {
namespace {

TEST(ListenerTest, ItsDeathIsReported) {
  const int lowest_free = Descriptor(socket(AF_INET, SOCK_STREAM, 0)).get();
  std::promise<absl::Status> death;
  Listener listener({.address = Address::Resolve("127.0.0.1:0"),
                     .max_connections = 8,
                     .on_death = [&](const absl::Status& cause) { death.set_value(cause); }});
  listener.Start([](Descriptor /*socket*/) {});
  ASSERT_EQ(shutdown(lowest_free, SHUT_RDWR), 0);
  EXPECT_THAT(death.get_future().get(), FailsWith(Code::kUnavailable, "accept"));
}

// Fills in a port of 0. Closing the result resets the connection.
Descriptor ConnectFrom(sockaddr_in& from, const Descriptor& listening) {
  sockaddr_in to{};
  socklen_t size = sizeof(to);
  Descriptor client(socket(AF_INET, SOCK_STREAM, 0));
  const linger none{.l_onoff = 1};
  const auto generic = [](sockaddr_in& address) { return reinterpret_cast<sockaddr*>(&address); };
  pollfd waiting{.fd = listening.get(), .events = POLLIN};
  EXPECT_TRUE(getsockname(listening.get(), generic(to), &size) == 0 &&
              setsockopt(client.get(), SOL_SOCKET, SO_LINGER, &none, sizeof(none)) == 0 &&
              bind(client.get(), generic(from), size) == 0 &&
              getsockname(client.get(), generic(from), &size) == 0 &&
              connect(client.get(), generic(to), size) == 0 && poll(&waiting, 1, 10'000) == 1);
  return client;
}

TEST(ListenerTest, ANewcomerInheritsNothingWithItsPort) {
  Address address = Address::Resolve("127.0.0.1:0");
  const Descriptor listening = Listen(address, /*both_families=*/false);
  Connections connections(8);
  sockaddr_in port{.sin_family = AF_INET};
  Descriptor client = ConnectFrom(port, listening);
  const Accepted first = Accept(listening).value();
  ASSERT_TRUE(connections.Add(first));
  const Time last_rpc = Clock::now();

  client = Descriptor();
  client = ConnectFrom(port, listening);
  const Accepted second = Accept(listening).value();
  const std::string peer = second.peer.ToString();
  ASSERT_EQ(peer, first.peer.ToString());
  ASSERT_TRUE(connections.Add(second));

  connections.HangUpOnStranger(peer, last_rpc);
  EXPECT_TRUE(WatchedSocket(second.socket).IsConnected());
  connections.Vouch(peer, last_rpc, [] { return [] { return Standing::kTrusted; }; });
  connections.HangUpOnStranger(peer, Clock::now());
  EXPECT_FALSE(WatchedSocket(second.socket).IsConnected());
}

}  // namespace
}  // namespace qlinear::test
