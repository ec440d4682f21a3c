// The RPCs that are not on the hot path. They block, and throw `Error`.
#pragma once

#include <atomic>
#include <deque>

#include "client/cpp/replicas.h"
#include "qlinear/v1/admin.pb.h"

namespace qlinear {

// For one call.
class Queries {
 public:
  Queries(const ClientOptions& options, std::deque<Replicas>& shards, Limit limit)
      : options_(options), shards_(shards), limit_(std::move(limit)) {}

  v1::Tensor Dequantize(const v1::DequantizeRequest& request);
  v1::ListLayersResponse ListLayers(const v1::ListLayersRequest& request);
  v1::ListModelsResponse ListModels();
  // These two go to every replica of every shard.
  v1::ModelInfo LoadModel(const v1::LoadModelRequest& request);
  v1::UnloadModelResponse UnloadModel(const v1::UnloadModelRequest& request);

 private:
  template <typename Work>
  auto UntilAvailable(Work work);
  template <typename Rpc>
  auto AskEachShard(Rpc rpc);
  template <typename Rpc>
  auto AskEveryServer(Rpc rpc);
  template <typename Rpc>
  auto Ask(Link& link, Rpc rpc);

  const ClientOptions& options_;
  std::deque<Replicas>& shards_;
  Limit limit_;
  std::atomic<bool> has_other_replica_ = false;  // Than one that has just failed.
};

}  // namespace qlinear
