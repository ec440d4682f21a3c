#pragma once

namespace qlinear {

// Sends gRPC's errors to our log, at most one a second, since any caller can cause them. Drops
// Protobuf's, which only repeat that a request was malformed.
void RouteLibraryLogs();

}  // namespace qlinear
