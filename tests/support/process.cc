#include "tests/support/process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <ctime>
#include <thread>

#include "base/error.h"

namespace qlinear::test {

bool Eventually(const std::function<bool()>& condition, Duration limit) {
  for (const Time end = Clock::now() + limit; !condition();) {
    if (Clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

Process::Process(const Words& command) {
  std::vector<char*> arguments;
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  const int output =
      open((folder_ / "output").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  pid_ = fork();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    execvp(arguments[0], arguments.data());
    _exit(127);
  }
  close(output);
  Require(pid_ > 0, "cannot start {}", command.front());
}

Process::~Process() {
  Signal(SIGKILL);
  if (!exit_code_) waitpid(pid_, nullptr, 0);
}

bool Process::running() {
  if (int status = 0; !exit_code_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    exit_code_ = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
  }
  return !exit_code_;
}

void Process::Signal(int signal) {
  if (running()) kill(pid_, signal);
}

int Process::Wait() {
  Eventually([&] { return !running(); }, std::chrono::minutes(2));
  if (!exit_code_) Fail(Code::kDeadlineExceeded, "the process has not ended:\n{}", output());
  return *exit_code_;
}

double Process::CpuSeconds() const {
  clockid_t clock = 0;
  timespec time{};
  Require(clock_getcpuclockid(pid_, &clock) == 0 && clock_gettime(clock, &time) == 0,
          "the process has ended");
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

Outcome RunCommand(const Words& command) {
  Process process(command);
  const int exit_code = process.Wait();
  return {exit_code, process.output()};
}

}  // namespace qlinear::test
