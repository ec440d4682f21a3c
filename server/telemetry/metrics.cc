#include "server/telemetry/metrics.h"

#include <absl/container/flat_hash_map.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <functional>
#include <map>
#include <utility>

#include "base/machine.h"
#include "base/mutex.h"

namespace qlinear {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;
using prometheus::Labels;
using Buckets = Histogram::BucketBoundaries;

// Six to a decade where decode calls fall, and fewer beyond.
const Buckets& SecondBuckets() {
  static const Buckets kBuckets{1e-6, 2e-6,   5e-6, 1e-5, 1.5e-5, 2e-5, 3e-5, 5e-5, 7e-5,
                                1e-4, 1.5e-4, 2e-4, 3e-4, 5e-4,   7e-4, 1e-3, 2e-3, 5e-3,
                                1e-2, 2.5e-2, 0.1,  0.25, 1,      5,    30};
  return kBuckets;
}

const Buckets& CountBuckets() {
  static const Buckets kBuckets{1, 2, 4, 8, 16, 64, 256, 1024, 4096};
  return kBuckets;
}

template <typename Builder>
auto& Define(prometheus::Registry& registry, Builder builder, const char* name, const char* help) {
  return builder.Name(name).Help(help).Register(registry);
}

// Takes a series out of its family again.
template <typename Metric>
using Series = std::unique_ptr<Metric, std::function<void(Metric*)>>;

template <typename Metric, typename... Args>
Series<Metric> Add(Family<Metric>& family, const Labels& labels, const Args&... args) {
  return {&family.Add(labels, args...), [&family](Metric* metric) { family.Remove(metric); }};
}

struct RpcSeries {
  Series<Histogram> total;
  Series<Histogram> queued;
  Series<Histogram> on_device;
  absl::flat_hash_map<absl::StatusCode, Series<Counter>> by_code;
};

// Series are found here, because a family would hash its labels on every call.
struct ModelSeries {
  std::map<std::pair<std::string_view, Via>, RpcSeries> by_rpc;
  Series<Histogram> rows;
  Series<Histogram> calls;
  Series<Counter> weight_bytes;
};

struct Waits {
  Duration total{};
  int calls = 0;
};

std::vector<prometheus::MetricFamily> CollectGauges(const Snapshot& now) {
  prometheus::Registry registry;
  const auto family = [&](const char* name, const char* help) -> Family<Gauge>& {
    return Define(registry, prometheus::BuildGauge(), name, help);
  };
  const auto set = [&](const char* name, const char* help, int64_t value) {
    family(name, help).Add({}, static_cast<double>(value));
  };
  set("qlinear_ready", "Whether the server takes calls.", now.ready ? 1 : 0);
  set("qlinear_lanes", "Lanes in the pool.", now.lanes);
  set("qlinear_lanes_in_use", "Lanes with work on them.", now.lanes_in_use);
  set("qlinear_queued_calls", "Calls that wait for a lane.", now.queued_calls);
  set("qlinear_open_rpcs", "Unary RPCs and streams in progress, without probes.", now.open_rpcs);
  set("qlinear_in_flight_bytes", "Held by accepted calls and their replies.", now.bytes_in_flight);
  set("qlinear_shared_memory_bytes", "Shared with clients on this machine.",
      now.shared_memory_bytes);
  set("qlinear_device_memory_used_bytes", "By all processes on the device.", now.memory.used);
  set("qlinear_device_memory_total_bytes", "The device's memory.", now.memory.total);
  set("qlinear_resident_memory_bytes", "The server's host memory.", ResidentMemory());
  if (now.certificate_expiry) {
    set("qlinear_certificate_expiry_timestamp_seconds", "When the TLS certificate in use expires.",
        now.certificate_expiry->time_since_epoch().count());
  }
  auto& weights = family("qlinear_model_bytes", "What a model's weights take on the device.");
  for (const ModelHandle& model : now.models) {
    weights.Add({{"model", model->name()}}, static_cast<double>(model->bytes()));
  }
  return registry.Collect();
}

}  // namespace

struct Metrics::State {
  Family<Histogram>& DefineHistogram(const char* name, const char* help) {
    return Define(registry, prometheus::BuildHistogram(), name, help);
  }
  Family<Counter>& DefineCounter(const char* name, const char* help) {
    return Define(registry, prometheus::BuildCounter(), name, help);
  }
  ModelSeries& SeriesOf(std::string_view model) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const auto found = by_model.find(model);
    return found != by_model.end() ? found->second : by_model[std::string(model)];
  }

  prometheus::Registry registry;
  Family<Histogram>& total = DefineHistogram(
      "qlinear_request_duration_seconds", "From a call's arrival until its reply is handed over.");
  Family<Histogram>& queued =
      DefineHistogram("qlinear_queue_duration_seconds", "How long a call waited for a lane.");
  Family<Histogram>& on_device = DefineHistogram(
      "qlinear_device_duration_seconds", "From a call's launch until its results are on the host.");
  Histogram& worst_queued =
      DefineHistogram("qlinear_worst_client_queue_duration_seconds",
                      "Each second, the mean wait for a lane of the client that waited longest.")
          .Add({}, SecondBuckets());
  Family<Counter>& by_code = DefineCounter("qlinear_requests_total", "Calls by their status code.");
  Family<Histogram>& rows = DefineHistogram("qlinear_batch_rows", "Input rows in one pass.");
  Family<Histogram>& calls = DefineHistogram("qlinear_batch_calls", "Calls that shared one pass.");
  Family<Counter>& weight_bytes =
      DefineCounter("qlinear_weight_read_bytes_total", "The size of the weights that passes read.");
  Family<Counter>& early = DefineCounter("qlinear_early_launches_total",
                                         "Calls that were launched before they came, as guessed.");
  std::array<Counter*, 3> by_outcome{&early.Add({{"outcome", "used"}}),
                                     &early.Add({{"outcome", "wrong"}}),
                                     &early.Add({{"outcome", "expired"}})};

  Mutex mutex;
  std::map<std::string, ModelSeries, std::less<>> by_model ABSL_GUARDED_BY(mutex);
  absl::flat_hash_map<const Share*, Waits> by_client ABSL_GUARDED_BY(mutex);
};

Metrics::Metrics(const Backend& backend, Shard shard) : state_(std::make_unique<State>()) {
  Define(state_->registry, prometheus::BuildGauge(), "qlinear_shards",
         "How many shards there must be. The label says which this is.")
      .Add({{"shard", std::to_string(shard.index)}}, shard.count);
  Define(state_->registry, prometheus::BuildGauge(), "qlinear_build_info", "Always 1.")
      .Add({{"version", QLINEAR_VERSION},
            {"device", backend.device()},
            {"hardware", backend.hardware()}},
           1);
}

Metrics::~Metrics() = default;

void Metrics::Record(EarlyOutcome outcome) {
  state_->by_outcome[static_cast<size_t>(outcome)]->Increment();
}

void Metrics::Record(const CallReport& call) {
  const auto labels = [&] {
    return Labels{{"rpc", std::string(call.rpc)},
                  {"model", std::string(call.model)},
                  {"transport", call.transport == Via::kGrpc ? "grpc" : "shared_memory"}};
  };
  const auto observe = [&](Family<Histogram>& family, Series<Histogram>& series, Duration value) {
    if (series == nullptr) series = Add(family, labels(), SecondBuckets());
    series->Observe(InSeconds(value));
  };
  const Lock lock(state_->mutex);
  RpcSeries& series = state_->SeriesOf(call.model).by_rpc[{call.rpc, call.transport}];
  Series<Counter>& count = series.by_code[call.code];
  if (count == nullptr) {
    Labels with_code = labels();
    with_code["code"] = absl::StatusCodeToString(call.code);
    count = Add(state_->by_code, with_code);
  }
  count->Increment();
  if (call.total) observe(state_->total, series.total, *call.total);
  if (!call.queued) return;
  observe(state_->queued, series.queued, *call.queued);
  observe(state_->on_device, series.on_device, call.on_device);
  Waits& waits = state_->by_client[call.client];
  waits.total += *call.queued;
  ++waits.calls;
}

void Metrics::RankClients() {
  const Lock lock(state_->mutex);
  if (state_->by_client.empty()) return;
  Duration worst{};
  for (const auto& [client, waits] : state_->by_client)
    worst = std::max(worst, waits.total / waits.calls);
  state_->worst_queued.Observe(InSeconds(worst));
  state_->by_client.clear();
}

void Metrics::Record(const PassReport& pass) {
  const Lock lock(state_->mutex);
  ModelSeries& series = state_->SeriesOf(pass.model.name());
  if (series.rows == nullptr) {
    const Labels labels{{"model", pass.model.name()}};
    series.rows = Add(state_->rows, labels, CountBuckets());
    series.calls = Add(state_->calls, labels, CountBuckets());
    series.weight_bytes = Add(state_->weight_bytes, labels);
  }
  series.rows->Observe(pass.rows);
  series.calls->Observe(pass.calls);
  series.weight_bytes->Increment(static_cast<double>(pass.weight_bytes));
}

std::string Metrics::Scrape(const Snapshot& snapshot) {
  {
    const Lock lock(state_->mutex);
    std::erase_if(state_->by_model, [&](const auto& entry) {
      const auto has_name = [&](const ModelHandle& model) { return model->name() == entry.first; };
      return !entry.first.empty() && std::ranges::none_of(snapshot.models, has_name);
    });
  }
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(state_->registry.Collect()) +
         serializer.Serialize(CollectGauges(snapshot));
}

}  // namespace qlinear
