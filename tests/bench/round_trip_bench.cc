// Times the real server through the C++ client. docs/performance.md has the method.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <regex>
#include <thread>

#include "base/error.h"
#include "base/machine.h"
#include "client/cli/load_generator.h"
#include "inference/inference.pb.h"
#include "proto/wire.h"
#include "tests/bench/bare_client.h"
#include "tests/bench/models.h"
#include "tests/bench/ping_pong.h"
#include "tests/bench/timing.h"
#include "tests/support/server_process.h"

namespace qlinear::bench {
namespace {

using namespace std::chrono_literals;
using test::ServerProcess;

struct Options {
  std::string device = "auto";
  std::string only;
  std::string dequantize_from;
  double seconds = 0.5;
  int connections = std::clamp(UsableCores() * 3 / 8, 1, 6);
  test::Words server_flags;
};

v1::DequantizeRequest SquareWeights() {
  v1::DequantizeRequest request;
  request.set_model("bench");
  request.set_layer("square.0");
  return request;
}

// Unless `stray_every` is 0, one call in so many is out of order, and only those are timed.
LoadResult TimeWithPauses(Client& client, const std::vector<v1::Call>& calls, size_t stray_every,
                          Duration duration) {
  LoadResult result{.seconds = InSeconds(duration)};
  const Time start = Clock::now() + duration / 2;
  for (size_t turn = 0; Clock::now() < start + duration || result.microseconds.empty(); ++turn) {
    for (const Time until = Clock::now() + 30us; Clock::now() < until;) {
    }
    const bool strays = stray_every > 0 && turn % stray_every == 0;
    const v1::Call& call = calls[(turn + (strays ? calls.size() / 2 : 0)) % calls.size()];
    const Time began = Clock::now();
    ThrowIfError(CallOnce(client, call));
    if (began >= start && (strays || stray_every == 0))
      result.microseconds.push_back(1e6 * InSeconds(Clock::now() - began));
  }
  std::ranges::sort(result.microseconds);
  result.in_time = std::ssize(result.microseconds);
  return result;
}

class RoundTripBench {
 public:
  explicit RoundTripBench(Options options) : options_(std::move(options)) {
    WriteModel(folder_ / "bench");
    StartServer({});
    listing_ = Client(client_).ListLayers().value();
    fmt::print("device {}, {} cores, P = {:.1f} µs\n", listing_.device(), UsableCores(),
               ping_pong_);
    fmt::print("{:<34} {:>9} {:>7} {:>9} {:>10} {:>8}\n", "", "p50 µs", "in P", "p99 µs", "calls/s",
               "refused");
  }

  void Run() {
    const std::vector<v1::Call> decode = Calls(listing_.layers(), "square", 1);
    Measure("stream, M=1", {client_, decode});
    for (const int m : {4, 16, 512}) MeasureSquare("stream", client_, m);
    Measure("stream, a tiny layer", {client_, Calls(listing_.layers(), "tiny", 1)});
    ClientOptions unary = client_;
    unary.unary = true;
    Measure("unary, M=1", {unary, decode});
    Measure("Llama-3-8B MLP, M=1", {client_, Calls(listing_.blocks(), "llama", 1)});
    Measure("Qwen3 experts, 8 of 128, M=1", {client_, Calls(listing_.blocks(), "qwen", 1, 64)});
    Measure("Qwen3 experts, 8 of 128, M=4", {client_, Calls(listing_.blocks(), "qwen", 4, 64)});
    for (const int in_flight : {96, 960, 9600}) {
      Measure(fmt::format("{} in flight", in_flight),
              {client_, decode, in_flight, options_.connections});
      if (Wanted("in flight"))
        fmt::print("  the server then had {:.0f} MiB\n",
                   server_->Metric("qlinear_resident_memory_bytes") / kMiB);
    }
    MeasureSharedMemory(decode);
    MeasureWithPauses(decode);
    MeasureFairness(decode);
    MeasureBesideBareGrpc();
    MeasureProtocols(decode);
    MeasureBesideLongWork(decode);
    MeasurePrompts("stream", client_, decode);
    MeasurePrompts("shared memory", shared_, decode);
    ReportIdleCost(decode);
    MeasureAccess(decode);
  }

 private:
  void StartServer(test::Words flags) {
    flags.insert(flags.end(), {"--device", options_.device, "--model", folder_ / "bench",
                               "--model-root", folder_.path()});
    flags.insert(flags.end(), options_.server_flags.begin(), options_.server_flags.end());
    server_.emplace(flags);
    shared_ = client_ = server_->options();
    client_.transport = Transport::kGrpc;
    shared_.transport = Transport::kSharedMemory;
  }

  bool Wanted(const std::string& name) const {
    return std::regex_search(name, std::regex(options_.only));
  }

  template <typename Infos>
  std::vector<v1::Call> Calls(const Infos& infos, std::string_view prefix, int rows, int each = 1) {
    std::vector<v1::Call> calls;
    for (const auto& info : infos) {
      for (int i = 0; i < each && info.name().starts_with(prefix); ++i) {
        calls.push_back(RandomCall(info, {"bench", rows}, random_));
      }
    }
    return calls;
  }

  void Measure(const std::string& name, LoadPlan plan) const {
    plan.duration = FromSeconds(options_.seconds);
    Report(name, [&] { return RunLoad(plan); });
  }

  void MeasureSquare(std::string_view kind, const ClientOptions& client, int rows) {
    const std::string name = fmt::format("{}, M={}", kind, rows);
    if (Wanted(name)) Measure(name, {client, Calls(listing_.layers(), "square", rows)});
  }

  void MeasureEach(const std::string& name, const std::function<void()>& call) const {
    Report(name, [&] {
      std::vector<float> times = TimeInMicroseconds(FromSeconds(options_.seconds), call);
      return LoadResult{
          .microseconds = times, .in_time = std::ssize(times), .seconds = options_.seconds};
    });
  }

  // The middle one of three rounds.
  void Report(const std::string& name, const std::function<LoadResult()>& round) const {
    if (!Wanted(name)) return;
    std::array rounds{round(), round(), round()};
    std::ranges::sort(rounds, {}, [](const LoadResult& each) { return each.Percentile(50); });
    const LoadResult& result = rounds[1];
    if (!absl::IsResourceExhausted(result.first_failure)) ThrowIfError(result.first_failure);
    fmt::print("{:<34} {:9.1f} {:7.2f} {:9.1f} {:10.0f} {:8}\n", name, result.Percentile(50),
               result.Percentile(50) / ping_pong_, result.Percentile(99), result.calls_per_second(),
               result.failures);
    std::ignore = std::fflush(stdout);
  }

  void MeasureSharedMemory(const std::vector<v1::Call>& decode) {
    for (const int m : {1, 4, 16, 512}) MeasureSquare("shared memory", shared_, m);
    for (const int m : {1, 4}) {
      const std::string name = fmt::format("shared memory, in place, M={}", m);
      if (Wanted(name)) MeasureInPlace(name, Calls(listing_.layers(), "square", m));
    }
    Measure("shared memory, a tiny layer", {shared_, Calls(listing_.layers(), "tiny", 1)});
    Measure("shared memory, MLP, M=1", {shared_, Calls(listing_.blocks(), "llama", 1)});
    for (const int m : {1, 4}) {
      Measure(fmt::format("shared memory, experts, M={}", m),
              {shared_, Calls(listing_.blocks(), "qwen", m, 64)});
    }
    Measure("shared memory, 96 in flight", {shared_, decode, 96, 2 * options_.connections});
  }

  void MeasureInPlace(const std::string& name, std::vector<v1::Call> calls) const {
    Client client(shared_);
    ThrowIfError(client.Gemv(calls.front().gemv()).status());
    const std::string values = calls.front().gemv().input().data();
    const Buffer x = client.NewBuffer(values.size());
    std::ranges::copy(values, x.bytes.begin());
    for (v1::Call& call : calls) MutableInputOf(call).clear_data();
    size_t turn = 0;
    MeasureEach(name, [&] {
      ThrowIfError(client.GemvInPlace(calls[turn++ % calls.size()].gemv(), x.bytes).status());
    });
  }

  // As a frontend calls, with work of its own in between.
  void MeasureWithPauses(const std::vector<v1::Call>& decode) {
    const auto measure = [&](const std::string& name, const ClientOptions& options,
                             const std::vector<v1::Call>& calls, size_t stray_every = 0) {
      Report(name, [&] {
        Client client(options);
        return TimeWithPauses(client, calls, stray_every, FromSeconds(options_.seconds));
      });
    };
    measure("stream, paused, M=1", client_, decode);
    measure("shared memory, paused, M=1", shared_, decode);
    measure("shared memory, paused, M=4", shared_, Calls(listing_.layers(), "square", 4));
    measure("shared memory, paused, MLP", shared_, Calls(listing_.blocks(), "llama", 1));
    for (const int m : {1, 4}) {
      measure(fmt::format("shared memory, paused, experts, {}", m), shared_,
              Calls(listing_.blocks(), "qwen", m, 64));
    }
    measure("shared memory, paused, unforeseen", shared_, decode, 101);
  }

  void MeasureFairness(const std::vector<v1::Call>& decode) const {
    for (const auto& [kind, client] : {std::pair("grpc", client_), {"shared-memory", shared_}}) {
      const std::string name = fmt::format("{}, M=1 beside 1024", kind);
      if (!Wanted(name)) continue;
      test::Words command{
          test::Program("qlinear"), "--server", client.address, "--transport", kind, "bench",
          "--concurrency",          "1024",     "--seconds",    "600"};
      for (const v1::Call& call : decode) command.push_back(call.gemv().layers(0));
      const test::Process greedy(command);
      std::this_thread::sleep_for(200ms);
      Measure(name, {client, decode});
    }
    if (const std::string name = "shared memory, beside attaching"; Wanted(name)) {
      const std::jthread others([&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          Client client(shared_);
          ThrowIfError(client.Gemv(decode.front().gemv()).status());
          std::this_thread::sleep_for(50ms);
        }
      });
      Measure(name, {shared_, decode});
    }
  }

  void MeasureBesideBareGrpc() const {
    const test::Process bare({test::Program("qlinear-bare-server")});
    test::Eventually([&] { return !bare.output().empty(); });
    for (const int m : {1, 4, 16, 512}) {
      BareClient client(bare.output());
      const grpc::Slice row_bytes(std::string(8 * kKiB * m, 'x'));
      MeasureEach(fmt::format("bare echo, M={}", m),
                  [&] { client.Exchange("/bare/Echo", row_bytes); });
    }
    const grpc::Slice request = Encode(SquareWeights());
    BareClient flooded(bare.output());
    MeasureEach("bare stream, 64 MiB", [&] { flooded.ReadStream(kFloodPath, request); });
    BareClient reader(client_.address);
    MeasureEach("Dequantize, 64 MiB, bare client",
                [&] { reader.ReadStream("/qlinear.v1.LinearService/Dequantize", request); });
    Client client(client_);
    MeasureEach("Dequantize, 64 MiB, one tensor",
                [&] { ThrowIfError(client.Dequantize(SquareWeights()).status()); });
  }

  void MeasureProtocols(const std::vector<v1::Call>& decode) const {
    std::vector<grpc::Slice> own;
    std::vector<grpc::Slice> standard;
    for (const v1::Call& call : decode) {
      inference::ModelInferRequest request;
      request.set_model_name("bench/" + call.gemv().layers(0));
      inference::InferTensor& x = *request.add_inputs();
      x.set_name("x");
      x.set_datatype("FP16");
      *x.mutable_shape() = call.gemv().input().shape();
      request.add_raw_input_contents(call.gemv().input().data());
      own.push_back(Encode(call.gemv()));
      standard.push_back(Encode(request));
    }
    BareClient client(client_.address);
    size_t turn = 0;
    MeasureEach("Gemv, M=1, bare client",
                [&] { client.CallUnary(kGemvPath, own[turn++ % own.size()]); });
    MeasureEach("ModelInfer, M=1, bare client", [&] {
      client.CallUnary("/inference.GRPCInferenceService/ModelInfer",
                       standard[turn++ % standard.size()]);
    });
  }

  void MeasureBesideLongWork(const std::vector<v1::Call>& decode) {
    const auto beside = [&](const std::string& name,
                            const std::function<absl::Status(Client&)>& work) {
      if (!Wanted(name)) return;
      int done = 0;
      const Time start = Clock::now();
      std::jthread other([&](const std::stop_token& stop) {
        for (Client client(client_); !stop.stop_requested(); ++done) ThrowIfError(work(client));
      });
      Measure(name, {client_, decode});
      other = {};
      fmt::print("  each of those took {:.1f} ms\n", 1000 * InSeconds(Clock::now() - start) / done);
    };
    const v1::GemvRequest prefill = Calls(listing_.layers(), "llama.0.up", 2048).front().gemv();
    beside("M=1 beside prefill, 2048×14336",
           [&](Client& client) { return client.Gemv(prefill).status(); });
    beside("M=1 beside Dequantize, 64 MiB",
           [&](Client& client) { return client.Dequantize(SquareWeights()).status(); });
    // Within a process, gRPC lets any polling thread read any connection's bytes.
    if (const std::string name = "M=1 beside another's Dequantize"; Wanted(name)) {
      const test::Process other(
          {test::Program("qlinear-round-trip-bench"), "--dequantize-from", client_.address});
      Measure(name, {client_, decode});
    }
    v1::LoadModelRequest load;
    load.set_name("other");
    load.set_path("bench");
    beside("M=1 beside LoadModel, 0.95 GB",
           [&](Client& client) { return client.LoadModel(load).status(); });
  }

  // The model is loaded when it is first needed.
  std::vector<v1::Call> Q4KCalls(int rows) {
    Client client(client_);
    if (!client.ListLayers("q4k").ok()) {
      WriteQ4KExperts(folder_ / "q4k.gguf");
      v1::LoadModelRequest load;
      load.set_name("q4k");
      load.set_path("q4k.gguf");
      ThrowIfError(client.LoadModel(load).status());
    }
    const auto block = client.ListLayers("q4k").value().blocks(0);
    std::vector<v1::Call> calls(8);
    for (v1::Call& call : calls) call = RandomCall(block, {"q4k", rows}, random_);
    return calls;
  }

  void MeasurePrompts(std::string_view kind, const ClientOptions& client,
                      const std::vector<v1::Call>& decode) {
    const auto on_device = [&](std::string_view part) {
      return server_->Metric(fmt::format("qlinear_device_duration_seconds_{}", part));
    };
    for (const int m : {16, 128, 512}) {
      const std::string name = fmt::format("{}, Q4_K experts, M={}", kind, m);
      if (!Wanted(name)) continue;
      const double seconds = on_device("sum");
      const double count = on_device("count");
      Measure(name, {client, Q4KCalls(m)});
      fmt::print("  from launch to results: {:.0f} µs\n",
                 1e6 * (on_device("sum") - seconds) / (on_device("count") - count));
    }
    if (const std::string name = fmt::format("{}, M=1 beside Q4_K", kind); Wanted(name)) {
      const std::jthread prompt([&, call = Q4KCalls(512).front()](const std::stop_token& stop) {
        for (Client other(client); !stop.stop_requested();)
          ThrowIfError(other.FeedForward(call.feed_forward()).status());
      });
      Measure(name, {client, decode});
    }
  }

  void ReportIdleCost(const std::vector<v1::Call>& decode) const {
    if (!Wanted("idle")) return;
    Client attached(shared_);
    ThrowIfError(attached.Gemv(decode.front().gemv()).status());
    std::this_thread::sleep_for(500ms);
    const double before = server_->CpuSeconds();
    std::this_thread::sleep_for(3s);
    fmt::print("idle: {:.2f}% of a core\n", 100 * (server_->CpuSeconds() - before) / 3);
  }

  void MeasureAccess(const std::vector<v1::Call>& decode) {
    const std::string token_file = test::WriteFile(folder_ / "token", "benchmark");
    if (const std::string name = "stream with a token, M=1"; Wanted(name)) {
      StartServer({"--token-file", token_file});
      client_.token = "benchmark";
      Measure(name, {client_, decode});
    }
    if (const std::string name = "stream with TLS, M=1"; Wanted(name)) {
      const test::Identity identity = test::MakeIdentity(folder_.path(), "server");
      StartServer({"--tls-cert", identity.certificate, "--tls-key", identity.key});
      client_.tls = {.root_certificates = test::ReadFile(identity.certificate)};
      Measure(name, {client_, decode});
    }
  }

  Options options_;
  double ping_pong_ = PingPongMicroseconds();
  test::TempDir folder_;
  std::optional<ServerProcess> server_;
  ClientOptions client_;
  ClientOptions shared_;
  v1::ListLayersResponse listing_;
  std::mt19937 random_;
};

int Main(int argc, char** argv) {
  Options options;
  CLI::App app("Starts a server on a synthetic model, and times round trips over loopback.");
  app.option_defaults()->always_capture_default();
  app.add_option("--device", options.device);
  app.add_option("--only", options.only, "A regex for the rows to measure");
  app.add_option("--seconds", options.seconds, "Of each round");
  app.add_option("--connections", options.connections, "For the rows with many calls in flight");
  app.add_option("server-flags", options.server_flags, "After --");
  app.add_option("--dequantize-from", options.dequantize_from,
                 "Only read weights from this server, for ever");
  CLI11_PARSE(app, argc, argv);
  if (!options.dequantize_from.empty()) {
    for (Client client({.address = options.dequantize_from});;)
      ThrowIfError(client.Dequantize(SquareWeights()).status());
  }
  RoundTripBench(options).Run();
  return 0;
}

}  // namespace
}  // namespace qlinear::bench

int main(int argc, char** argv) {
  qlinear::TuneGrpc();
  return qlinear::ExitCodeOf("qlinear-round-trip-bench",
                             [&] { return qlinear::bench::Main(argc, argv); });
}
