#pragma once

#include "kernels/backend.h"
#include "server/options.h"

namespace qlinear {

// Call it before any thread starts, so that SIGTERM and SIGINT wait for `Serve` to take them.
void PrepareProcess();

// Listens, loads the models, and serves them until a signal or a failure. Returns the exit code.
// Throws if it cannot listen. After a fault of the device it ends the process itself.
int Serve(const ServerOptions& options, Backend& backend);

}  // namespace qlinear
