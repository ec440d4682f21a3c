#include "base/machine.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

#include "base/arithmetic.h"

namespace qlinear {
namespace {

// From a file of lines that start with a name and a number. 0 if there is no such line.
int64_t ReadField(const std::string& path, std::string_view wanted) {
  std::ifstream file(path);
  for (std::string name; file >> name;) {
    if (int64_t value = 0; name == wanted && file >> value) return value;
    file.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  return 0;
}

}  // namespace

// Without a limit, the cgroup's files say "max", which is no number.

int UsableCores() {
  cpu_set_t mask;
  const int cores = sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask) : CPU_SETSIZE;
  int quota = 0;
  int period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) return cores;
  return std::min(cores, CeilDiv(quota, period));
}

int64_t UsableMemory() {
  const int64_t total = ReadField("/proc/meminfo", "MemTotal:") * kKiB;
  int64_t limit = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> limit ? std::min(total, limit) : total;
}

int64_t AvailableMemory() {
  return std::min(ReadField("/proc/meminfo", "MemAvailable:") * kKiB,
                  UsableMemory() - ReadField("/sys/fs/cgroup/memory.stat", "anon"));
}

int64_t ResidentMemory() { return ReadField("/proc/self/status", "VmRSS:") * kKiB; }

int64_t PeakMemory(pid_t process) {
  return ReadField("/proc/" + std::to_string(process) + "/status", "VmHWM:") * kKiB;
}

}  // namespace qlinear
