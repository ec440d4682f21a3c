// Gemv and FeedForward: cut into rows where they are large, and sent to every shard.
#pragma once

#include <deque>

#include "client/cpp/dispatcher.h"
#include "client/cpp/split.h"
#include "client/cpp/versions.h"

namespace qlinear {

// Thread-safe. Nothing happens unless someone waits on its pump, or holds it.
class Compute {
 public:
  Compute(const ClientOptions& options, std::deque<Replicas>& shards, Versions& versions)
      : options_(options), shards_(shards), versions_(versions) {}

  Pump& pump() { return dispatcher_.pump(); }
  // `done` is called once, in a step of the pump.
  void Start(std::shared_ptr<v1::Call> call, const Limit& limit, ResultHandler done);

 private:
  struct Job;
  using Call = std::shared_ptr<v1::Call>;

  // These see a whole call through, on one version of the weights.
  void Attempt(const std::shared_ptr<Job>& job);
  void Conclude(const std::shared_ptr<Job>& job, v1::Result& result);

  void SendPipelined(const Call& call, const Limit& limit, ResultHandler done);
  void Send(const Call& call, const Limit& limit, ResultHandler done);
  void SendPieces(const std::shared_ptr<SplitCall>& split, const Limit& limit,
                  const ResultHandler& done);
  void Scatter(v1::Call& call, Dispatcher::Plan plan, ResultHandler done);

  const ClientOptions& options_;
  std::deque<Replicas>& shards_;
  Versions& versions_;
  Dispatcher dispatcher_{options_};
};

}  // namespace qlinear
