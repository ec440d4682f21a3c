#include "server/telemetry/metrics.h"

#include "kernels/cpu/cpu_backend.h"
#include "tests/support/testing.h"

namespace qlinear::test {
namespace {

using std::chrono::seconds;

TEST(MetricsTest, ABusyClientDoesNotHideOneThatWaits) {
  Metrics metrics(*NewCpuBackend(1), {});
  const Share busy;
  const Share starved;
  for (int i = 0; i < 100; ++i) metrics.Record({.queued = seconds(1), .client = &busy});
  for (const int wait : {2, 6}) metrics.Record({.queued = seconds(wait), .client = &starved});
  metrics.RankClients();
  metrics.RankClients();  // A time without calls is no sample.
  EXPECT_THAT(metrics.Scrape({}), AllOf(HasSubstr("worst_client_queue_duration_seconds_count 1\n"),
                                        HasSubstr("worst_client_queue_duration_seconds_sum 4\n")));
}

}  // namespace
}  // namespace qlinear::test
