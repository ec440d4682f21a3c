// Metrics, logs, health and reflection.
#include <absl/strings/str_split.h>
#include <google/protobuf/descriptor.pb.h>

#include <nlohmann/json.hpp>

#include "grpc/reflection/v1/reflection.pb.h"
#include "tests/integration/harness.h"

namespace qlinear::test {
namespace {

TEST(TelemetryTest, MetricsCountCallsAndHoldNoClientText) {
  const ServerProcess server(WithSample());
  Client client(server.options());
  v1::GemvRequest request = SampleGemv(3);
  for (int i = 0; i < 5; ++i) ASSERT_THAT(client.Gemv(request), IsOk());
  request.set_model("from-a-client");
  ASSERT_THAT(client.Gemv(request), Not(IsOk()));
  ASSERT_THAT(CallRaw(server, "/from-a-client/Gemv", ""), Not(IsOk()));

  const std::string labels = R"(model="sample",rpc="Compute.Gemv")";
  EXPECT_TRUE(Reaches(server, "qlinear_requests_total", 5, R"(code="OK",)" + labels));
  EXPECT_TRUE(Reaches(server, "qlinear_requests_total", 1, "NOT_FOUND"));
  for (const char* part : {"request", "queue", "device"}) {
    EXPECT_EQ(server.Metric(fmt::format("qlinear_{}_duration_seconds_count", part), labels), 5);
  }
  EXPECT_EQ(server.Metric("qlinear_batch_rows_sum"), 15);
  EXPECT_EQ(server.Metric("qlinear_weight_read_bytes_total"),
            5 * client.ListLayers().value().layers(2).bytes());
  EXPECT_EQ(server.Metric("qlinear_lanes_in_use"), 0);
  EXPECT_EQ(server.Metric("qlinear_build_info", R"(device="cpu")"), 1);
  EXPECT_GT(server.Metric("qlinear_device_memory_used_bytes"), 0);
  EXPECT_THAT(server.Get("/metrics").body,
              AllOf(HasSubstr(R"(le="1e-06")"), Not(HasSubstr("from-a-client"))));
}

TEST(TelemetryTest, LogsAreJsonAndQuietForCalls) {
  ServerProcess server(WithSample({"--model-root", Checkpoints()}));
  Client client(server.options());
  const std::string before = server.output();
  ASSERT_THAT(client.Gemv(SampleGemv()), IsOk());
  ASSERT_THAT(client.Gemv({}), Not(IsOk()));
  ASSERT_THAT(CallRaw(server, kGemvPath, "\x0a\x01\xff"), Not(IsOk()));  // A name that is no UTF-8.
  EXPECT_EQ(server.output(), before);

  ASSERT_THAT(client.LoadModel(LoadOf("m", "a\"\n{forged")), Not(IsOk()));
  server.Stop();
  const Words lines = absl::StrSplit(server.output(), '\n', absl::SkipEmpty());
  for (const std::string& line : lines)
    EXPECT_TRUE(nlohmann::json::parse(line).contains("event")) << line;
}

TEST(TelemetryTest, HealthKnowsTheServices) {
  const ServerProcess server(WithSample());
  EXPECT_EQ(Health(server), "SERVING");
  EXPECT_EQ(Health(server, "qlinear.v1.LinearService"), "SERVING");
  EXPECT_THAT(Health(server, "other"), HasSubstr("NOT_FOUND"));
}

TEST(TelemetryTest, ReflectionDescribesEveryServiceThatItLists) {
  namespace reflection = grpc::reflection::v1;
  const ServerProcess server(WithSample());
  for (const char* version : {"v1", "v1alpha"}) {
    reflection::ServerReflectionRequest request;
    const auto ask = [&] {
      const std::string path =
          fmt::format("/grpc.reflection.{}.ServerReflection/ServerReflectionInfo", version);
      reflection::ServerReflectionResponse response;
      EXPECT_TRUE(
          response.ParseFromString(CallRaw(server, path, request.SerializeAsString()).value()));
      return response;
    };
    request.set_list_services("");
    const reflection::ListServiceResponse listing = ask().list_services_response();
    EXPECT_GE(listing.service_size(), 3);
    for (const reflection::ServiceResponse& service : listing.service()) {
      request.set_file_containing_symbol(service.name());
      google::protobuf::FileDescriptorProto file;
      ASSERT_TRUE(file.ParseFromString(ask().file_descriptor_response().file_descriptor_proto(0)));
      EXPECT_EQ(file.package() + '.' + file.service(0).name(), service.name());
    }
  }
}

}  // namespace
}  // namespace qlinear::test
