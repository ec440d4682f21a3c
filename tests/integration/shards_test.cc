// golden_test.cc and feed_forward_test.cc check the shards' arithmetic too.
#include <thread>

#include "tests/integration/cluster.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/random.h"

namespace qlinear::test {
namespace {

// The sample's MLP, dense and wider, and a plain layer.
fs::path WriteDenseModel(const fs::path& folder, int seed) {
  Random random(seed);
  CheckpointWriter writer;
  for (const auto& [name, rows, columns] :
       {std::tuple(kUp, 1536, 256), {kGate, 1536, 256}, {kDown, 256, 1536}, {"q", 1000, 256}}) {
    writer.AddDense(
        name,
        random.Matrix({.element = Element::kBF16, .rows = rows, .columns = columns, .bias = true}));
  }
  return writer.Save(folder, R"({"model_type": "llama"})");
}

TEST(ShardsTest, EachHoldsItsShareOfTheSameQuantizedWeights) {
  const TempDir folder;
  const Words flags{"--model",        WriteDenseModel(folder.path(), 0), "--quantize",
                    "int4-g128-asym", "--max-bytes-in-flight",           "4MiB"};
  const ServerProcess single(flags);
  const Cluster cluster(3, flags);
  for (const ServerProcess& server : cluster.servers()) {
    EXPECT_NEAR(server.Metric("qlinear_model_bytes") / single.Metric("qlinear_model_bytes"),
                1.0 / 3, 0.01);
  }
  const v1::ListLayersResponse last =
      Client(cluster.servers().back().options()).ListLayers().value();
  EXPECT_THAT(last.layers(0).shard_columns(), ElementsAre(1024, 512));
  EXPECT_THAT(last.layers(3).shard_rows(), ElementsAre(672, 328));

  Client whole(single.options());
  Client joined(cluster.options());
  const v1::ListLayersResponse listing = joined.ListLayers().value();
  for (const v1::LayerInfo& layer : listing.layers()) {
    v1::DequantizeRequest rows = DequantizeOf(layer.name());
    rows.set_first_row(100);
    rows.set_row_count(150);
    rows.set_dtype(v1::DATA_TYPE_F16);
    EXPECT_TRUE(joined.Dequantize(rows).value().SerializeAsString() ==
                whole.Dequantize(rows).value().SerializeAsString());

    // So many rows that the servers have the call split.
    v1::GemvRequest request =
        GemvOf(layer.name(), RandomTensor(1500, layer.in_features(), 0, v1::DATA_TYPE_F8_E4M3));
    request.set_activation(v1::ACTIVATION_GELU);
    EXPECT_LE(RelativeError(Exact(joined.Gemv(request).value().outputs(0)),
                            Exact(whole.Gemv(request).value().outputs(0))),
              2e-5);
  }
}

TEST(ShardsTest, TheClientRoundsAndChecksTheRange) {
  const Cluster cluster(2, WithSample());
  Client client(cluster.options());
  v1::GemvRequest request =
      GemvOf(kDown, MakeTensor(std::vector(384, 1e9F), 1, v1::DATA_TYPE_BF16));
  request.clear_output_dtype();
  EXPECT_EQ(client.Gemv(request).value().outputs(0).dtype(), v1::DATA_TYPE_BF16);
  request.set_output_dtype(v1::DATA_TYPE_F16);
  EXPECT_THAT(client.Gemv(request), FailsWith(Code::kOutOfRange, "F16"));
  request.mutable_input()->mutable_data()->replace(0, 2, 2, '\xff');  // NaN
  EXPECT_THAT(client.Gemv(request), IsOk());
}

TEST(ShardsTest, APartIsNeverTakenForTheWhole) {
  const Cluster cluster(3, WithSample());
  const Words& all = cluster.options().shards;
  const ServerProcess whole(WithSample());
  for (const auto& [shards, cause] : std::initializer_list<std::pair<Words, const char*>>{
           {{all[0]}, "shard 2 of 3"},
           {{all[0], all[1]}, "each of 2 shards once"},
           {{all[0], all[1], all[1]}, "1/3, 1/3"},
           {{all[0], all[1], whole.address()}, "0/1"}}) {
    Client client({.shards = shards});
    EXPECT_THAT(client.Gemv(SampleGemv()), FailsWith(Code::kFailedPrecondition, cause));
    EXPECT_THAT(client.Dequantize(DequantizeOf(kUp)), FailsWith(Code::kFailedPrecondition, cause));
  }
  EXPECT_THAT(CallRaw(cluster.servers().front(), kGemvPath, SampleGemv().SerializeAsString()),
              FailsWith(Code::kFailedPrecondition, "shard 0 of 3"));
}

TEST(ShardsTest, ARolloutNeverMixesWeights) {
  const TempDir root;
  for (const int seed : {0, 1}) WriteDenseModel(root / std::to_string(seed), seed);
  const Cluster cluster(2, {"--model-root", root.path()});
  Client strict(cluster.options());
  Client patient({.shards = cluster.options().shards});
  const v1::GemvRequest request = GemvOf(kDown, RandomTensor(2, 1536));
  std::set<std::string> results;
  for (const char* path : {"0", "1"}) {
    ASSERT_THAT(strict.LoadModel(LoadOf("m", path)), IsOk());
    results.insert(strict.Gemv(request).value().outputs(0).data());
  }

  v1::LoadModelRequest other_options = LoadOf("m", "1");
  other_options.set_quantize("int8");
  for (const v1::LoadModelRequest& load : {LoadOf("m", "0"), other_options}) {
    ASSERT_THAT(Client(cluster.servers().front().options()).LoadModel(load), IsOk());
    EXPECT_THAT(strict.Gemv(request), FailsWith(Code::kUnavailable, "different weights"));
    EXPECT_THAT(strict.Dequantize(DequantizeOf(kUp)),
                FailsWith(Code::kUnavailable, "different weights"));
  }
  EXPECT_THAT(patient.Gemv(request, {.timeout = 1s}),
              FailsWith(Code::kDeadlineExceeded, "different weights"));

  const std::jthread caller([&](const std::stop_token& stop) {
    while (!stop.stop_requested())
      ASSERT_TRUE(results.contains(patient.Gemv(request).value().outputs(0).data()));
  });
  for (int i = 0; i < 20; ++i)
    EXPECT_THAT(strict.LoadModel(LoadOf("m", std::to_string(i % 2))), IsOk());
}

TEST(SplitTest, PiecesOfOneCallComeFromOneModel) {
  const TempDir root;
  for (const int seed : {0, 1}) WriteDenseModel(root / std::to_string(seed), seed);
  const ServerProcess first(
      {"--model", "m=" + (root / "0").string(), "--max-bytes-in-flight", "1MiB"});
  const ServerProcess second(
      {"--model", "m=" + (root / "1").string(), "--max-bytes-in-flight", "1MiB"});
  const v1::GemvRequest request = GemvOf(kUp, RandomTensor(130, 256));
  const auto result = [&](Client&& client) {
    return client.Gemv(request).value().outputs(0).data();
  };
  const std::set results{result(Client(first.options())), result(Client(second.options()))};
  Client both({.address = first.address() + ',' + second.address()});
  for (int i = 0; i < 12; ++i)
    EXPECT_TRUE(results.contains(both.Gemv(request).value().outputs(0).data()));
}

bool GetsCalls(const ServerProcess& server) {
  const double before = server.Metric("qlinear_requests_total");
  return Eventually([&] { return server.Metric("qlinear_requests_total") > before + 50; });
}

std::jthread KeepCalling(Client& client) {
  return std::jthread([&client, request = SampleGemv()](const std::stop_token& stop) {
    while (!stop.stop_requested()) ASSERT_THAT(client.Gemv(request), IsOk());
  });
}

TEST(ReplicasTest, KillingAndRestartingEachLosesNoCall) {
  const TempDir folder;
  const Words addresses{"unix:" + (folder / "a").string(), "unix:" + (folder / "b").string()};
  std::array<std::optional<ServerProcess>, 2> servers;
  for (const int i : {0, 1}) servers[i].emplace(WithSample({"--listen", addresses[i]}));
  Client client({.address = addresses[0] + ',' + addresses[1]});
  const std::array callers{KeepCalling(client), KeepCalling(client), KeepCalling(client)};
  for (const int i : {0, 1, 0}) {
    EXPECT_TRUE(GetsCalls(*servers[i]));
    servers[i].reset();
    EXPECT_TRUE(GetsCalls(*servers[1 - i]));
    EXPECT_THAT(client.ListLayers(), IsOk());
    servers[i].emplace(WithSample({"--listen", addresses[i]}));
  }
}

TEST(ReplicasTest, WithoutRetriesEveryCallStillFindsTheReplicaThatIsUp) {
  const TempDir folder;
  const std::string dead = "unix:" + (folder / "dead").string();
  const ServerProcess server(WithSample());
  v1::DequantizeRequest rows;
  rows.set_layer(SampleGemv().layers(0));
  // A new client picks either replica.
  const auto client = [&] {
    return Client({.address = dead + ',' + server.address(), .retry = false});
  };
  for (int i = 0; i < 10; ++i) {
    EXPECT_THAT(client().Gemv(SampleGemv()), IsOk());
    EXPECT_THAT(client().Dequantize(rows), IsOk());
    EXPECT_THAT(client().ListLayers(), IsOk());
  }
  EXPECT_THAT(Client({.address = dead + ',' + dead + '2', .retry = false}).ListLayers(),
              FailsWith(Code::kUnavailable, ""));
}

TEST(ReplicasTest, TheClientFollowsDns) {
  const ServerProcess first(WithSample());
  const ServerProcess second(WithSample());
  const auto stage = std::make_shared<std::atomic<int>>();
  const std::vector<Words> answers{
      {first.address()}, {first.address(), second.address()}, {second.address()}};
  Client client({.address = "pods.invalid:50051",
                 .retry = false,
                 .resolve = [=](const std::string&) { return answers[*stage]; }});
  const std::jthread caller = KeepCalling(client);
  EXPECT_TRUE(GetsCalls(first));
  *stage = 1;
  EXPECT_TRUE(GetsCalls(second));
  EXPECT_TRUE(GetsCalls(first));
  *stage = 2;
  EXPECT_TRUE(Reaches(first, "qlinear_open_rpcs", 0));
}

TEST(ReplicasTest, ACertificateMustHaveTheNameThatWasAskedFor) {
  const TempDir folder;
  const Identity identity = MakeIdentity(folder.path(), "server");
  const ServerProcess server(
      WithSample({"--tls-cert", identity.certificate, "--tls-key", identity.key}));
  const auto call = [&](const char* name) {
    return Client({.address = name,
                   .tls = TlsOptions{ReadFile(identity.certificate)},
                   .retry = false,
                   .resolve =
                       [address = server.address()](const std::string&) { return Words{address}; }})
        .Gemv(SampleGemv());
  };
  EXPECT_THAT(call("server.invalid:1"), IsOk());
  EXPECT_THAT(call("other.invalid:1"), FailsWith(Code::kUnavailable, ""));
}

}  // namespace
}  // namespace qlinear::test
