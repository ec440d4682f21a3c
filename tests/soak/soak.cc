// Abuses a real server for a long time, over both transports: valid calls, each checked bit for
// bit, among deadlines of 1 ms, cancellations, killed clients, bad requests, odd text, callers
// without a token and reloads.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <atomic>
#include <semaphore>
#include <thread>

#include "base/error.h"
#include "base/machine.h"
#include "client/cli/load_generator.h"
#include "proto/shared_memory.h"
#include "tests/support/abuse.h"
#include "tests/support/checkpoint_writer.h"
#include "tests/support/random.h"
#include "tests/support/server_process.h"

namespace qlinear::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* kToken = "secret";

struct Options {
  std::string device = "auto";
  int64_t calls = 10'000'000;
  int connections = std::clamp(UsableCores() / 3, 1, 5);
};

// The model comes in two versions, and a call may meet either.
struct Case {
  v1::Call call;
  std::array<std::string, 2> results;
};

const std::string& BytesOf(const v1::GemvResponse& response) { return response.outputs(0).data(); }
const std::string& BytesOf(const v1::FeedForwardResponse& response) {
  return response.output().data();
}

void WriteModel(const fs::path& folder, int version) {
  Random random(version);
  CheckpointWriter writer;
  for (const char* prefix : {"mlp", "moe.experts.0", "moe.experts.1", "moe.experts.2"}) {
    for (const char* leaf : {"gate_proj", "up_proj", "down_proj"}) {
      writer.AddGptq(fmt::format("{}.{}", prefix, leaf), random.Matrix({.rows = 256,
                                                                        .columns = 256,
                                                                        .group_columns = 128,
                                                                        .zeros = true,
                                                                        .act_order = random.Coin(),
                                                                        .bias = true}));
    }
  }
  writer.Save(folder, GptqConfig(4, 128));
}

class Soak {
 public:
  explicit Soak(const Options& options)
      : options_(options),
        server_(
            {"--device", options.device, "--model-root", folder_.path(), "--token-file", tokens_}) {
    for (const int version : {0, 1}) {
      WriteModel(folder_ / std::to_string(version), version);
      Reload(version);
      if (cases_.empty()) DrawCases();
      for (auto& [call, results] : cases_) {
        results[version] = call.has_gemv()
                               ? BytesOf(admin_.Gemv(call.gemv()).value())
                               : BytesOf(admin_.FeedForward(call.feed_forward()).value());
      }
    }
  }

  int Run() {
    fmt::print("{:>10} {:>8} {:>9} {:>9} {:>8} {:>7} {:>7} {:>6} {:>9} {:>11}\n", "checked",
               "expired", "cancelled", "refused", "reloads", "killed", "abuses", "wrong",
               "host MiB", "device MiB");
    {
      std::vector<std::jthread> threads;
      const auto repeat = [&](const std::function<void(Random&)>& step) {
        threads.emplace_back([this, step, seed = threads.size()](const std::stop_token& stop) {
          for (Random random(seed); !stop.stop_requested();) {
            if (const absl::Status status = Catch([&] { step(random); }); !status.ok())
              Complain(status.ToString());
          }
        });
      };
      for (int i = 0; i < options_.connections; ++i) {
        repeat([this](Random& random) {
          MakeCalls(random, {.calls = 2000, .in_flight = random.Pick({1, 64, 64})});
        });
      }
      repeat([this](Random& random) {
        MakeCalls(random,
                  {.calls = 50, .in_flight = 50, .unary = random.Coin(), .walk_away = true});
      });
      repeat([this](Random& random) { KillAClient(random); });
      repeat([this](Random& random) { SendOddText(random); });
      repeat([this](Random& /*random*/) { LetStrangersIn(); });
      repeat([this](Random& random) { Reload(random.Between(0, 1)); });
      for (int tenth = 1; tenth <= 10 && wrong_ == 0; ++tenth) {
        while (checked_ < options_.calls * tenth / 10 && wrong_ == 0)
          std::this_thread::sleep_for(20ms);
        Report();
      }
    }
    Require(wrong_ == 0, "{} calls went wrong. The server's log:\n{}", wrong_.load(),
            server_.output());
    Require(Eventually([&] {
              return server_.Metric("qlinear_in_flight_bytes") +
                         server_.Metric("qlinear_lanes_in_use") ==
                     0;
            }),
            "the server still holds calls that have ended");
    Require(
        Eventually([&] { return server_.Metric("qlinear_shared_memory_bytes") == shm::kBytes; }),
        "the server still holds the memory of clients that have gone");
    Require(server_.Stop() == 0, "the server did not stop cleanly:\n{}", server_.output());
    return 0;
  }

 private:
  struct Burst {
    int calls = 0;
    int in_flight = 0;
    bool unary = false;
    bool walk_away = false;  // Destroys the client while its calls are open.
  };

  void DrawCases() {
    std::mt19937 random;
    const v1::ListLayersResponse listing = admin_.ListLayers().value();
    for (int i = 0; i < 200; ++i) {
      const CallShape shape{.rows = i == 0 ? 40 : 1 + (i % 5 == 0) * (i % 7), .top_k = 2};
      cases_.push_back({i % 8 < 2 ? RandomCall(listing.blocks(i % 8), shape, random)
                                  : RandomCall(listing.layers(i % 3), shape, random)});
    }
  }

  void MakeCalls(Random& random, Burst burst) {
    std::counting_semaphore room(burst.in_flight);
    Client client({.address = server_.address(),
                   .token = kToken,
                   .retry = false,
                   .unary = burst.unary,
                   .transport = bursts_++ % 2 == 0 ? Transport::kAuto : Transport::kGrpc});
    for (int i = 0; i < burst.calls && checked_ < options_.calls && wrong_ == 0; ++i) {
      const Case& test = cases_[random.Between(0, static_cast<int>(cases_.size()) - 1)];
      const int dice = random.Between(0, 49);
      const bool hurried = dice == 0;
      const bool spoilt = dice == 1 && test.call.has_gemv();
      const auto done = [=, this, &test, &room](const auto& response) {
        const Code code = response.status().code();
        if (code == Code::kOk && !spoilt) {
          const bool right =
              BytesOf(*response) == test.results[0] || BytesOf(*response) == test.results[1];
          right ? void(++checked_) : Complain("a wrong result");
        } else if (code == Code::kInvalidArgument && spoilt) {
          ++refused_;
        } else if (code == Code::kDeadlineExceeded && hurried) {
          ++expired_;
        } else if (code == Code::kCancelled && burst.walk_away) {
          ++cancelled_;
        } else {
          Complain(response.status().ToString());
        }
        room.release();
      };
      room.acquire();
      const CallOptions options{.timeout = hurried ? Duration(1ms) : 60s};
      if (spoilt) {
        v1::GemvRequest request = test.call.gemv();
        request.mutable_input()->set_shape(random.Between(0, 1), random.Between(-9, 0));
        client.Gemv(request, options, done);
      } else {
        test.call.has_gemv() ? client.Gemv(test.call.gemv(), options, done)
                             : client.FeedForward(test.call.feed_forward(), options, done);
      }
    }
    if (burst.walk_away) return std::this_thread::sleep_for(random.Between(0, 3000) * 1us);
    for (int i = 0; i < burst.in_flight; ++i) room.acquire();
  }

  void KillAClient(Random& random) {
    const Process doomed({Program("qlinear"), "--server", server_.address(), "--token-file",
                          tokens_, "--transport", random.Pick({"grpc", "shared-memory"}), "bench",
                          "--seconds", "60", "--concurrency", "4", "--batch",
                          random.Pick({"1", "200"})});
    std::this_thread::sleep_for(random.Between(20, 300) * 1ms);
    ++killed_;
  }

  void SendOddText(Random& random) {
    const std::string& text =
        OddTexts()[random.Between(0, static_cast<int>(OddTexts().size()) - 1)];
    v1::GemvRequest request = cases_.back().call.gemv();
    random.Coin() ? request.set_model(text) : request.set_layers(0, text);
    const absl::Status status =
        random.Coin() ? admin_.Gemv(request).status() : admin_.ListLayers(text).status();
    Require(absl::IsNotFound(status) || absl::IsInvalidArgument(status), "odd text got {}",
            status.ToString());
    ++refused_;
    std::this_thread::sleep_for(2ms);
  }

  void LetStrangersIn() {
    const Time start = Clock::now();
    {
      const auto strangers = Abuses()[abuses_ % Abuses().size()].Inflict(server_);
      Require(server_.Get("/healthz").status == 200, "a probe failed");
      std::this_thread::sleep_for(100ms);
    }
    ++abuses_;
    // Under a sanitizer a flood takes seconds, in which a lone caller gets few turns.
    std::this_thread::sleep_for(Clock::now() - start - 100ms);
  }

  void Reload(int version) {
    v1::LoadModelRequest request;
    request.set_name("soak");
    request.set_path(std::to_string(version));
    ThrowIfError(admin_.LoadModel(request).status());
    ++reloads_;
    std::this_thread::sleep_for(50ms);
  }

  void Complain(const std::string& what) {
    if (wrong_++ == 0) fmt::print(stderr, "{}\n", what);
  }

  void Report() const {
    fmt::print("{:10} {:8} {:9} {:9} {:8} {:7} {:7} {:6} {:9.0f} {:11.0f}\n", checked_.load(),
               expired_.load(), cancelled_.load(), refused_.load(), reloads_.load(), killed_.load(),
               abuses_.load(), wrong_.load(),
               server_.Metric("qlinear_resident_memory_bytes") / kMiB,
               server_.Metric("qlinear_device_memory_used_bytes") / kMiB);
    std::ignore = std::fflush(stdout);
  }

  Options options_;
  TempDir folder_;
  fs::path tokens_ = WriteFile(folder_ / "tokens", kToken);
  ServerProcess server_;
  Client admin_{{.address = server_.address(), .token = kToken, .retry = false}};
  std::vector<Case> cases_;
  std::atomic<int64_t> bursts_;
  std::atomic<int64_t> checked_, expired_, cancelled_, refused_, reloads_, killed_, abuses_, wrong_;
};

int Main(int argc, char** argv) {
  Options options;
  CLI::App app(
      "Starts a server, and checks its results while clients misbehave and models reload.");
  app.option_defaults()->always_capture_default();
  app.add_option("--device", options.device);
  app.add_option("--calls", options.calls, "How many results to check");
  app.add_option("--connections", options.connections, "Of well-behaved clients");
  CLI11_PARSE(app, argc, argv);
  return Soak(options).Run();
}

}  // namespace
}  // namespace qlinear::test

int main(int argc, char** argv) {
  return qlinear::ExitCodeOf("qlinear-soak", [&] { return qlinear::test::Main(argc, argv); });
}
