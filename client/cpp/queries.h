// The RPCs that are not on the hot path. They block, and throw `Error`.
#pragma once

#include <atomic>
#include <deque>

#include "client/cpp/versions.h"
#include "qlinear/v1/admin.pb.h"
#include "qlinear/v1/linear.pb.h"

namespace qlinear {

// For one call.
class Queries {
 public:
  Queries(const ClientOptions& options, std::deque<Replicas>& shards, Versions& versions,
          Limit limit)
      : options_(options), shards_(shards), versions_(versions), limit_(std::move(limit)) {}

  v1::Tensor Dequantize(const v1::DequantizeRequest& request);
  v1::ListLayersResponse ListLayers(const v1::ListLayersRequest& request);
  // These go to every replica of every shard.
  v1::ListModelsResponse ListModels();
  v1::ModelInfo LoadModel(const v1::LoadModelRequest& request);
  v1::UnloadModelResponse UnloadModel(const v1::UnloadModelRequest& request);

 private:
  struct Server {
    size_t shard = 0;
    std::shared_ptr<Link> link;
  };

  std::vector<Server> EveryServer();
  uint64_t AwaitVersion(const std::string& model);
  void Pause(Time until) const;
  template <typename Work>
  auto UntilAvailable(Work work);
  template <typename Rpc>
  auto AskEachShard(const std::string& model, Rpc rpc);
  template <typename Rpc>
  auto Ask(Link& link, Rpc rpc, uint64_t fingerprint = 0);

  const ClientOptions& options_;
  std::deque<Replicas>& shards_;
  Versions& versions_;
  Limit limit_;
  std::atomic<bool> has_alternative_ = false;  // To the replica or version that has just failed.
};

}  // namespace qlinear
