// What a caller's own code may do while the C++ client runs it.
#include <latch>

#include "tests/integration/harness.h"

namespace qlinear::test {
namespace {

TEST(ClientTest, WhatWhileWaitingThrowsEndsTheCall) {
  const Rig rig;
  const ServerProcess server = rig.Start(WithSample());
  Client client(server.options());
  const CallOptions impatient{.while_waiting = [] { throw std::range_error("enough"); }};
  rig.Set("hold-lanes");
  EXPECT_THROW(std::ignore = client.Gemv(SampleGemv(), impatient), std::range_error);
  EXPECT_THROW(std::ignore = client.Dequantize(DequantizeOf(kUp), impatient), std::range_error);
  rig.Clear("hold-lanes");
  EXPECT_THAT(client.Gemv(SampleGemv()), IsOk());
}

TEST(ClientTest, CallbacksThatMakeBlockingCallsDoNotNest) {
  constexpr int kCalls = 300;
  const ServerProcess server(WithSample());
  std::latch finished(kCalls);
  int depth = 0;
  Client client(server.options());
  for (int i = 0; i < kCalls; ++i) {
    client.Gemv(SampleGemv(), {}, [&](const auto& /*response*/) {
      EXPECT_EQ(++depth, 1);
      EXPECT_THAT(client.Gemv(SampleGemv()), IsOk());
      --depth;
      finished.count_down();
    });
  }
  finished.wait();
}

TEST(ClientTest, ACapturesDestructorMayCall) {
  const ServerProcess server(WithSample());
  std::promise<absl::Status> inner;
  Client client(server.options());
  const auto call = [&](void* /*nothing*/) {
    client.Gemv(SampleGemv(), {},
                [&](const auto& response) { inner.set_value(response.status()); });
  };
  client.Gemv(SampleGemv(), {},
              [capture = std::shared_ptr<void>(nullptr, call)](const auto& /*response*/) {});
  EXPECT_THAT(inner.get_future().get(), IsOk());
}

TEST(ClientTest, AnOversizedCallFailsAlone) {
  const Rig rig;
  const ServerProcess server = rig.Start(WithSample());
  Client client(server.options());
  v1::GemvRequest long_name = SampleGemv();
  long_name.set_layers(0, std::string(8 * kMiB, 'x'));
  v1::GemvRequest wide_row = SampleGemv();
  wide_row.mutable_input()->mutable_data()->resize(kMaxRequestBytes + 2);
  wide_row.mutable_input()->set_shape(1, kMaxRequestBytes / 2 + 1);

  rig.Set("hold-lanes");
  std::array bystanders{StartGemv(client, SampleGemv()), StartGemv(client, SampleGemv(100))};
  for (const v1::GemvRequest* request : {&long_name, &wide_row})
    EXPECT_THAT(client.Gemv(*request), FailsWith(Code::kResourceExhausted, ""));
  rig.Clear("hold-lanes");
  for (auto& call : bystanders) EXPECT_THAT(call.get(), IsOk());
}

}  // namespace
}  // namespace qlinear::test
