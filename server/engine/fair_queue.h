// Calls that wait for a lane. Their callers take turns, however many each has waiting.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <deque>
#include <vector>

#include "server/engine/call.h"

namespace qlinear {

// One caller's calls in one queue, the oldest first.
struct Line {
  std::deque<Call*> calls;
  size_t passed_over = 0;  // These two last for one Offer.
  bool was_served = false;
};

// A caller's part of the engine, under the engine's lock. It must outlive that caller's calls.
struct Share {
  Line decode;
  Line bulk;
  int open_decode_calls = 0;  // Queued, or on a lane.
};

// Not thread-safe.
class FairQueue {
 public:
  enum class Answer : uint8_t { kTaken, kTakenAndFull, kNotThisCall, kNotThisCaller };

  explicit FairQueue(Line Share::* line) : line_(line) {}

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  void Push(Call& call);
  // Removes the newest call of the caller that has the most.
  Call& Evict();
  // Offers one call of each caller in turn, round after round, and removes those that are taken.
  // The callers that got nothing go first next time.
  void Offer(absl::FunctionRef<Answer(Call&)> take);

 private:
  void OfferInRounds(absl::FunctionRef<Answer(Call&)> take);

  Line Share::* line_;
  std::vector<Line*> turns_;  // None is empty.
  std::vector<Line*> served_;
  size_t size_ = 0;
};

}  // namespace qlinear
