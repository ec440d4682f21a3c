#include "server/engine/fair_queue.h"

#include <algorithm>
#include <utility>

namespace qlinear {

void FairQueue::Push(Call& call) {
  Line& line = call.share->*line_;
  if (line.calls.empty()) turns_.push_back(&line);
  line.calls.push_back(&call);
  ++size_;
}

Call& FairQueue::Evict() {
  const auto longest =
      std::ranges::max_element(turns_, {}, [](const Line* line) { return line->calls.size(); });
  std::deque<Call*>& calls = (*longest)->calls;
  Call& newest = *calls.back();
  calls.pop_back();
  if (calls.empty()) turns_.erase(longest);
  --size_;
  return newest;
}

void FairQueue::Offer(absl::FunctionRef<Answer(Call&)> take) {
  OfferInRounds(take);
  served_.clear();
  std::erase_if(turns_, [&](Line* line) {
    line->passed_over = 0;
    if (line->was_served && !line->calls.empty()) served_.push_back(line);
    return std::exchange(line->was_served, false);
  });
  turns_.insert(turns_.end(), served_.begin(), served_.end());
}

void FairQueue::OfferInRounds(absl::FunctionRef<Answer(Call&)> take) {
  // Bounds the time under the engine's lock when the queue is long.
  int offers_left = 256;
  for (bool has_more = true; std::exchange(has_more, false);) {
    for (Line* line : turns_) {
      if (line->passed_over == line->calls.size()) continue;
      has_more = true;
      const auto next = line->calls.begin() + static_cast<ptrdiff_t>(line->passed_over);
      const Answer answer = take(**next);
      if (answer == Answer::kNotThisCaller) {
        line->passed_over = line->calls.size();
      } else if (answer == Answer::kNotThisCall) {
        ++line->passed_over;
      } else {
        line->calls.erase(next);
        line->was_served = true;
        --size_;
      }
      if (answer == Answer::kTakenAndFull || --offers_left == 0) return;
    }
  }
}

}  // namespace qlinear
