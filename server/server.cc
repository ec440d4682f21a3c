#include "server/server.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

#include "base/log.h"
#include "base/machine.h"
#include "base/mutex.h"
#include "server/telemetry/http_server.h"
#include "server/transport/grpc/library_logs.h"
#include "server/transport/grpc/rpc_server.h"

namespace qlinear {
namespace {

using namespace std::chrono_literals;

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

bool AwaitStopSignal(std::chrono::seconds timeout) {
  const sigset_t signals = StopSignals();
  const timespec wait{.tv_sec = timeout.count()};
  return sigtimedwait(&signals, nullptr, &wait) > 0;
}

class Server {
 public:
  Server(const ServerOptions& options, Backend& backend)
      : options_(options),
        backend_(backend),
        listen_(Address::Resolve(options.listen)),
        access_(options.access, listen_),
        model_root_(options.model_root.empty() ? Root() : Root(options.model_root)),
        budget_("the server", options.max_bytes_in_flight),
        metrics_(backend, options.shard),
        memory_(backend.memory()),
        engine_(backend, ChooseEngineOptions()),
        rpc_(context_,
             {listen_, /*both_families=*/true, descriptors_ * 5 / 8,
              GiveUpWith("the gRPC listener failed")},
             ChooseLoopOptions()),
        http_({Address::Resolve(options.http_listen), /*both_families=*/false, descriptors_ / 8,
               GiveUpWith("the HTTP listener failed")},
              {.metrics = [this] { return metrics_.Scrape(TakeSnapshot()); },
               .alive = [this] { return phase_ != Phase::kFailed; },
               .ready = [this] { return phase_ == Phase::kServing; }}) {}

  int Run() {
    Log(Level::kInfo, "listening",
        {{"grpc", rpc_.address().ToString()}, {"http", http_.address().ToString()}});
    const std::jthread first_load([this] { LoadModels(); });
    const std::jthread device_watch([this](const std::stop_token& stop) { WatchDevice(stop); });
    while (!AwaitStopSignal(1s)) {
      access_.Reload();
      metrics_.RankClients();
      rpc_.Review(Clock::now() - FromSeconds(options_.write_timeout));
    }

    Enter(Phase::kStopping);
    Log(Level::kInfo, "stopping", {{"open_rpcs", rpc_.open_rpcs()}});
    rpc_.AnnouncePhase();
    rpc_.Drain(Clock::now() +
               (phase_ == Phase::kFailed ? 2s : FromSeconds(options_.shutdown_timeout)));
    // Freeing memory on a dead device can hang.
    if (engine_.faulted()) std::_Exit(EXIT_FAILURE);
    return phase_ == Phase::kFailed ? EXIT_FAILURE : EXIT_SUCCESS;
  }

 private:
  bool on_cpu() const { return backend_.tile_order() == TileOrder::kSimd; }

  EngineOptions ChooseEngineOptions() {
    // The CPU's lanes share its cores, so there it is better for calls to queue and merge.
    const int usual_lanes = on_cpu() ? 2 : 8;
    return {.lanes = options_.lanes > 0 ? options_.lanes : usual_lanes,
            .max_queued_calls = options_.max_queue,
            .hang_timeout = FromSeconds(options_.hang_timeout),
            .early_patience = options_.launch_early ? kEarlyPatience : Duration(),
            .on_early_launch = [this](EarlyOutcome outcome) { metrics_.Record(outcome); },
            .on_pass = [this](const PassReport& pass) { metrics_.Record(pass); },
            .on_fault = GiveUpWith("the device failed")};
  }

  EventLoopOptions ChooseLoopOptions() const {
    const int cores = UsableCores();
    const Duration spin = on_cpu() ? 100us : 1ms;
    return {.threads = std::clamp(cores / 2, 1, 8), .spin = cores > 1 ? spin : 0us};
  }

  void Enter(Phase next) {
    Phase now = phase_;
    while (now < next && !phase_.compare_exchange_weak(now, next)) {
    }
  }

  void GiveUp(std::string_view event, const absl::Status& cause) {
    Enter(Phase::kFailed);
    Log(Level::kError, event, {{"cause", MessageOf(cause)}});
    kill(getpid(), SIGTERM);
  }

  std::function<void(const absl::Status&)> GiveUpWith(std::string_view event) {
    return [this, event](const absl::Status& cause) { GiveUp(event, cause); };
  }

  void LoadModels() {
    const absl::Status status = engine_.Guard([&] {
      for (LoadOptions load : options_.models) {
        load.cancelled = [this] { return context_.stopping(); };
        registry_.Put(LoadModel(load, backend_));
      }
    });
    if (context_.stopping()) return;
    if (!status.ok()) return GiveUp("load failed", status);
    Enter(Phase::kServing);
    rpc_.AnnouncePhase();
    Log(Level::kInfo, "ready");
  }

  // Asking for its memory also shows when an idle device has died.
  void WatchDevice(const std::stop_token& stop) {
    std::condition_variable_any stopped;
    Mutex mutex;
    Lock lock(mutex);
    while (!stopped.wait_for(lock.native(), stop, 1s, [&] { return stop.stop_requested(); })) {
      engine_.Guard([&] { memory_used_ = backend_.memory().used; }).IgnoreError();
    }
  }

  Snapshot TakeSnapshot() const {
    const Tls* tls = access_.tls();
    return {.ready = phase_ == Phase::kServing,
            .lanes = engine_.lanes(),
            .lanes_in_use = engine_.lanes_in_use(),
            .queued_calls = engine_.queued_calls(),
            .open_rpcs = rpc_.open_rpcs(),
            .bytes_in_flight = std::max<int64_t>(budget_.used() - attachments_.bytes(), 0),
            .shared_memory_bytes = attachments_.bytes(),
            .memory = {memory_used_, memory_.total},
            .models = registry_.List(),
            .certificate_expiry = tls != nullptr ? std::optional(tls->expiry()) : std::nullopt};
  }

  const ServerOptions& options_;
  Backend& backend_;
  std::atomic<Phase> phase_ = Phase::kLoading;
  // Connections leave a quarter for checkpoints and the rest.
  const int64_t descriptors_ = RaiseDescriptorLimit();
  Address listen_;
  Access access_;
  Root model_root_;
  Budget budget_;
  Metrics metrics_;
  const MemoryUse memory_;
  std::atomic<int64_t> memory_used_ = memory_.used;
  Registry registry_;
  Engine engine_;
  const Service service_{backend_, registry_, engine_, metrics_, budget_, phase_};
  Accounts accounts_{budget_};
  shm::Attachments attachments_{service_, options_.shared_memory};
  ThreadPool loader_{1};
  ThreadPool clerk_{1};
  ThreadPool porter_{2};
  const Context context_{service_,       access_, accounts_, attachments_, model_root_,
                         options_.shard, loader_, clerk_,    porter_};
  RpcServer rpc_;
  HttpServer http_;
};

}  // namespace

void PrepareProcess() {
  const sigset_t signals = StopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  RouteLibraryLogs();
  TuneGrpc();
}

int Serve(const ServerOptions& options, Backend& backend) { return Server(options, backend).Run(); }

}  // namespace qlinear
