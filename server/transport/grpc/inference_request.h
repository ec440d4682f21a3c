// What a request of the Open Inference Protocol asks for. Each layer and each MLP is a model named
// "<model>/<layer>", with an input "x" and an output "y". A bad request is thrown as `Error`.
#pragma once

#include <string>

#include "inference/inference.pb.h"
#include "qlinear/v1/linear.pb.h"
#include "server/model/registry.h"

namespace qlinear {

inline constexpr const char* kInferenceVersion = "1";

struct InferenceTarget {
  std::string model;
  std::string name;
  bool is_block = false;
  int in_features = 0;
  int out_features = 0;
};

InferenceTarget FindInferenceTarget(const Registry& registry, const std::string& full_name,
                                    const std::string& version);

// The same call in qlinear's own API, not yet validated. Moves the input's bytes into it.
v1::Call TakeCall(inference::ModelInferRequest& request, const Registry& registry);

}  // namespace qlinear
