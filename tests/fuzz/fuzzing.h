#pragma once

#include <cstdlib>
#include <string>
#include <vector>

#include "base/error.h"
#include "tests/support/abuse.h"
#include "tests/support/files.h"

namespace qlinear::test {

// libFuzzer's last argument is its corpus, unless it is replaying one file.
inline void PlantSeeds(const char* last_argument, const std::vector<std::string>& seeds) {
  if (!fs::is_directory(last_argument)) return;
  for (size_t i = 0; i < seeds.size(); ++i)
    WriteFile(fs::path(last_argument) / fmt::format("seed-{}", i), seeds[i]);
}

// Any refusal is fine, if it is one that the code meant to give.
inline void ExpectNoSurprise(const absl::Status& status) {
  if (!absl::IsInternal(status) && !absl::IsUnavailable(status)) return;
  fmt::print(stderr, "{}\n", status.ToString());
  std::abort();
}

}  // namespace qlinear::test
