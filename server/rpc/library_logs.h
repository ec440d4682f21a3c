#pragma once

namespace qlinear {

// Sends gRPC's messages to our log. Drops Protobuf's, which any client could cause with each
// request.
void RouteLibraryLogs();

}  // namespace qlinear
