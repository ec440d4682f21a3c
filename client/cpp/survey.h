#pragma once

#include <deque>
#include <string>
#include <vector>

#include "client/cpp/replicas.h"
#include "qlinear/v1/linear.pb.h"

namespace qlinear {

// What one server says of a model.
struct Sighting {
  size_t shard = 0;
  std::string address;
  absl::Status status;             // UNAVAILABLE if it was silent.
  v1::ListLayersResponse listing;  // A brief one.
};

// Asks every server once. When each shard has answered, the other replicas have a second more.
std::vector<Sighting> SurveyServers(const ClientOptions& options, std::deque<Replicas>& shards,
                                    const std::string& model, const std::stop_token& stop);

}  // namespace qlinear
