// Gemv and FeedForward: cut into rows where they are large, and sent to every shard.
#pragma once

#include <deque>

#include "client/cpp/dispatcher.h"
#include "client/cpp/split.h"

namespace qlinear {

// Thread-safe. Nothing happens unless someone waits on its pump, or holds it.
class Compute {
 public:
  Compute(const ClientOptions& options, std::deque<Replicas>& shards)
      : options_(options), shards_(shards) {}

  Pump& pump() { return dispatcher_.pump(); }
  // A call that `lasts` until it is done is not copied.
  void Start(v1::Call& call, bool lasts, const Limit& limit, ResultHandler done);

 private:
  struct Gathering;

  void Send(v1::Call& call, const Limit& limit, ResultHandler done);
  void SendWithinLimit(const std::shared_ptr<v1::Call>& call, int64_t max_rows, const Limit& limit,
                       const ResultHandler& done);
  void SendPieces(const std::shared_ptr<SplitCall>& split, const Limit& limit,
                  const ResultHandler& done);
  void Scatter(const std::shared_ptr<Gathering>& gathering);
  void Gather(const std::shared_ptr<Gathering>& gathering);

  const ClientOptions& options_;
  std::deque<Replicas>& shards_;
  Dispatcher dispatcher_{options_};
};

}  // namespace qlinear
