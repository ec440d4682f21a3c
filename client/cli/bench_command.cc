#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>

#include "client/cli/commands.h"
#include "client/cli/load_generator.h"

namespace qlinear {
namespace {

std::vector<v1::Call> MakeCalls(const Arguments& arguments) {
  // Routing varies from call to call, as it does in use.
  constexpr int kRoutings = 32;
  const v1::ListLayersResponse listing =
      ValueOf(Client(arguments.client).ListLayers(arguments.model));
  const bool typed = arguments.input_dtype != v1::DATA_TYPE_UNSPECIFIED;
  const CallShape shape{listing.model(), arguments.batch,
                        typed ? arguments.input_dtype : v1::DATA_TYPE_F16, arguments.top_k};
  std::mt19937 random(arguments.batch);
  std::vector<v1::Call> calls;
  for (const v1::LayerInfo& layer : Named(listing.layers(), arguments.layers)) {
    calls.push_back(RandomCall(layer, shape, random));
  }
  for (const v1::BlockInfo& block : Named(listing.blocks(), arguments.blocks)) {
    Require(arguments.top_k <= block.experts(), "{} has {} experts, and --top-k is {}",
            Quoted(block.name()), block.experts(), arguments.top_k);
    for (int i = 0; i < (block.experts() > 0 ? kRoutings : 1); ++i)
      calls.push_back(RandomCall(block, shape, random));
  }
  if (calls.empty()) calls.push_back(RandomCall(listing.layers(0), shape, random));
  return calls;
}

// Counts by upper bound, with two buckets to each doubling.
std::map<double, int64_t> Histogram(const LoadResult& result) {
  std::map<double, int64_t> counts;
  for (const double time : result.microseconds)
    ++counts[std::exp2(std::ceil(2 * std::log2(time)) / 2)];
  return counts;
}

void PrintText(const LoadResult& result) {
  fmt::print("{} calls in {:g} s: {:.0f} calls/s, {} failed\n", result.in_time, result.seconds,
             result.calls_per_second(), result.failures);
  fmt::print("latency in µs: p50 {:.1f}, p90 {:.1f}, p99 {:.1f}, p99.9 {:.1f}, max {:.1f}\n",
             result.Percentile(50), result.Percentile(90), result.Percentile(99),
             result.Percentile(99.9), result.Percentile(100));
  for (const auto& [bound, count] : Histogram(result)) {
    const std::string bar(50 * count / result.microseconds.size(), '#');
    fmt::print("  ≤ {:8.0f} {:9} {}\n", bound, count, bar);
  }
}

void PrintJson(const LoadResult& result) {
  nlohmann::ordered_json report{{"calls", result.in_time},
                                {"failures", result.failures},
                                {"seconds", result.seconds},
                                {"calls_per_second", result.calls_per_second()}};
  for (const double percent : {50.0, 90.0, 99.0, 99.9, 100.0}) {
    report["latency_us"][percent == 100 ? "max" : fmt::format("p{}", percent)] =
        result.Percentile(percent);
  }
  for (const auto& [bound, count] : Histogram(result)) {
    report["histogram"].push_back({{"le_us", bound}, {"count", count}});
  }
  fmt::print("{}\n", report.dump(2));
}

}  // namespace

void BenchCommand(const Arguments& arguments) {
  const LoadResult result = RunLoad({.client = arguments.client,
                                     .calls = MakeCalls(arguments),
                                     .concurrency = arguments.concurrency,
                                     .connections = arguments.connections,
                                     .duration = FromSeconds(arguments.seconds)});
  arguments.json ? PrintJson(result) : PrintText(result);
  ThrowIfError(result.first_failure);
}

}  // namespace qlinear
