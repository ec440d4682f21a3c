#pragma once

#include <memory>

#include "client/cpp/transport/carrier.h"

namespace qlinear {

// A Compute stream, or one RPC for each call if the options say `unary`.
std::unique_ptr<Carrier> NewGrpcCarrier(Depot& depot, std::shared_ptr<grpc::Channel> channel);

}  // namespace qlinear
