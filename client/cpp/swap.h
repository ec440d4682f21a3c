#pragma once

#include <memory>
#include <vector>

#include "client/cpp/replicas.h"
#include "qlinear/v1/admin.pb.h"

namespace qlinear {

// Puts a model in service on all these servers, and returns what each says of it. If it throws, no
// server that can still be reached has changed.
std::vector<v1::ModelInfo> SwapOnAll(const ClientOptions& options,
                                     const std::vector<std::shared_ptr<Link>>& servers,
                                     const v1::LoadModelRequest& request, const Limit& limit);

}  // namespace qlinear
