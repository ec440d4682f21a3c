#include "server/net/listener.h"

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

}  // namespace
}  // namespace qlinear::test
