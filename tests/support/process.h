#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "tests/support/files.h"

namespace qlinear::test {

using Words = std::vector<std::string>;

// Polls until the condition holds. The limit is only there to end a test that is broken.
bool Eventually(const std::function<bool()>& condition, Duration limit = std::chrono::seconds(60));

// A child process. It is killed when this is destroyed, or when the thread that started it ends.
class Process {
 public:
  explicit Process(const Words& command);
  ~Process();

  pid_t pid() const { return pid_; }
  // Standard output and standard error so far.
  std::string output() const { return ReadFile(folder_ / "output"); }
  bool running();
  void Signal(int signal);
  // The exit code, or minus the signal that ended it.
  int Wait();
  // User and system time so far.
  double CpuSeconds() const;

 private:
  TempDir folder_;
  pid_t pid_;
  std::optional<int> exit_code_;
};

struct Outcome {
  int exit_code;
  std::string output;
};

Outcome RunCommand(const Words& command);

}  // namespace qlinear::test
