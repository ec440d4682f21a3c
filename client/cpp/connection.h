#pragma once

#include <absl/status/status.h>
#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <memory>

#include "base/clock.h"
#include "qlinear/options.h"

namespace qlinear {

// What ends a call early.
struct Limit {
  Time deadline;
  std::stop_token stop;

  // CANCELLED or DEADLINE_EXCEEDED, once it is reached.
  absl::Status Check(Time now) const;
};

// A channel with a TCP connection of its own. `name` is what its certificate must say.
std::shared_ptr<grpc::Channel> Connect(const ClientOptions& options, const std::string& name,
                                       const std::string& address);

// Adds the token, the deadline, and the fingerprint unless that is 0.
void PrepareContext(grpc::ClientContext& context, const ClientOptions& options, Time deadline,
                    uint64_t fingerprint = 0);

// These throw for text that gRPC or protobuf could not carry.
void CheckToken(const ClientOptions& options);
void CheckName(std::string_view name);

// How an RPC ended. A server that goes away cancels those that it has not looked at yet. It has not
// refused them, so that counts as UNAVAILABLE.
absl::Status OutcomeOf(const grpc::Status& status);

}  // namespace qlinear
