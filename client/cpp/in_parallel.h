#pragma once

#include <algorithm>
#include <future>
#include <vector>

namespace qlinear {

// What `work` returns for each item, each on a thread of its own. All have ended before it throws.
template <typename Items, typename Work>
auto InParallel(Items& items, Work work) {
  using Result = decltype(work(items.front()));
  std::vector<std::future<Result>> running;
  running.reserve(items.size());
  for (auto& item : items) running.push_back(std::async(std::launch::async, work, std::ref(item)));
  std::vector<Result> results(items.size());
  std::ranges::transform(running, results.begin(), [](auto& result) { return result.get(); });
  return results;
}

}  // namespace qlinear
