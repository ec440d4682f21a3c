// What this process may use of the machine, within the limits of its container (cgroup v2).
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace qlinear {

int UsableCores();

// In bytes.
int64_t UsableMemory();
// The part of that which is free, or holds only cached files.
int64_t AvailableMemory();
// What this process holds.
int64_t ResidentMemory();
// The most that a process has held.
int64_t PeakMemory(pid_t process);

}  // namespace qlinear
