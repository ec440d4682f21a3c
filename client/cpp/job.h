// One Gemv or FeedForward call, from its start to its end: on one version of the weights, cut into
// rows where it is large, sent to every shard, and made again where that may help.
#pragma once

#include <deque>
#include <memory>

#include "client/cpp/dispatcher.h"
#include "client/cpp/retry.h"
#include "client/cpp/split.h"
#include "client/cpp/versions.h"

namespace qlinear {

// The parts of a client that its calls use.
struct Fleet {
  const ClientOptions& options;
  std::deque<Replicas>& shards;
  Versions& versions;
  Dispatcher& dispatcher;
};

class Job : public std::enable_shared_from_this<Job> {
 public:
  struct Terms {
    Limit limit;
    bool is_awaited = false;  // The input then lasts until `done`, and is otherwise copied.
    bool alone = false;       // As in v1::Call.
  };

  // `done` is called once, in a step of the pump. The call's own data is ignored.
  static void Start(const Fleet& fleet, const v1::Call& call, std::span<const uint8_t> input,
                    const Terms& terms, ReplyHandler done);

  Job(const Fleet& fleet, const v1::Call& call, std::span<const uint8_t> input, ReplyHandler done);

 private:
  void Attempt();
  void SendRows();
  void SendPieces(const std::shared_ptr<SplitCall>& split);
  void Scatter(Part part, ReplyHandler done);
  void Conclude(Reply& reply);
  void AttemptOnce(std::function<bool()> ready, std::function<absl::Status()> outcome);
  void Own(Part& part) const;

  const Fleet& fleet_;
  const std::string model_;
  const std::string request_;
  const v1::Activation activation_;  // What is left to do to shards' parts.
  Part whole_;
  ReplyHandler done_;

  Retry retry_;
  int64_t max_rows_ = kMaxRows;
  bool is_pipelined_ = false;
};

}  // namespace qlinear
