// Decoding visits a model's layers in a fixed order, so a lone caller's next call is what followed
// its last one the time before.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>

#include "server/engine/call.h"

namespace qlinear {

struct Guess {
  std::weak_ptr<const Model> model;
  Operation operation;  // It points into that model.
  int rows = 0;

  bool Matches(const Call& call) const {
    return rows == call.rows && operation == call.operation && !model.expired();
  }
};

// Not thread-safe.
class Forecast {
 public:
  // A call that came later than this after the last is not guessed.
  explicit Forecast(Duration longest_gap) : longest_gap_(longest_gap) {}

  // For a call that found the device idle.
  void Note(const Call& call);
  // For any other.
  void NoteCrowd();
  // For a guess that was acted on. Each failure makes the forecast wait longer.
  void NoteOutcome(bool was_used);

  // Null unless enough calls in a row have come as they would have been guessed.
  const Guess* Next() const;

 private:
  static constexpr int kLeastProof = 2;
  static constexpr int kMostProof = 2048;

  Duration longest_gap_;
  absl::flat_hash_map<size_t, Guess> after_;  // By the hash of a call.
  std::optional<size_t> last_;
  Time last_came_;
  int streak_ = 0;
  int proof_needed_ = kLeastProof;
};

}  // namespace qlinear
