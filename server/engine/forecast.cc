#include "server/engine/forecast.h"

#include <absl/hash/hash.h>

#include <algorithm>

namespace qlinear {

void Forecast::Note(const Call& call) {
  constexpr size_t kMostCalls = 4096;
  if (after_.size() == kMostCalls) after_.clear();
  if (last_ && call.submitted - last_came_ > longest_gap_) {
    after_.erase(*last_);
  } else if (last_) {
    const auto [entry, is_new] = after_.try_emplace(*last_);
    const bool was_foreseen = entry->second.Matches(call);
    if (!is_new) streak_ = was_foreseen ? std::min(streak_ + 1, kMostProof) : 0;
    if (!was_foreseen) entry->second = {call.model, call.operation, call.rows};
  }
  last_ = absl::HashOf(call.operation.layers, call.operation.block, call.rows);
  last_came_ = call.submitted;
}

void Forecast::NoteCrowd() {
  last_.reset();
  streak_ = 0;
}

void Forecast::NoteOutcome(bool was_used) {
  proof_needed_ =
      std::clamp(was_used ? proof_needed_ - 1 : 4 * proof_needed_, kLeastProof, kMostProof);
  if (!was_used) streak_ = 0;
}

const Guess* Forecast::Next() const {
  if (!last_ || streak_ < proof_needed_) return nullptr;
  const auto entry = after_.find(*last_);
  return entry == after_.end() ? nullptr : &entry->second;
}

}  // namespace qlinear
