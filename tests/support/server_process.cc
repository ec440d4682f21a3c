#include "tests/support/server_process.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <csignal>

#include "base/error.h"
#include "base/names.h"
#include "tests/support/raw_socket.h"

namespace qlinear::test {
namespace {

std::string FieldOf(const std::string& line, std::string_view key) {
  const std::string opening = fmt::format(R"("{}":")", key);
  const size_t start = line.find(opening) + opening.size();
  return line.substr(start, line.find('"', start) - start);
}

}  // namespace

bool SharesMemory() { return std::getenv("QLINEAR_TEST_GRPC") == nullptr; }

Words ServerCommand(const Words& flags, std::string_view program) {
  Words command{Program(program)};
  for (const auto& [flag, value] : {std::pair("--device", "cpu"),
                                    {"--listen", "127.0.0.1:0"},
                                    {"--http-listen", "127.0.0.1:0"},
                                    {"--log-format", "json"}}) {
    if (std::ranges::find(flags, flag) == flags.end()) command.insert(command.end(), {flag, value});
  }
  if (!SharesMemory()) command.emplace_back("--no-shared-memory");
  command.insert(command.end(), flags.begin(), flags.end());
  return command;
}

ServerProcess::ServerProcess(Until until, const Words& command) : Process(command) {
  const std::string line = AwaitLog("listening");
  address_ = FieldOf(line, "grpc");
  http_address_ = FieldOf(line, "http");
  if (until == Until::kReady) AwaitLog("ready");
}

std::string ServerProcess::AwaitLog(std::string_view event) {
  const std::string wanted = fmt::format(R"("event":"{}")", event);
  Eventually([&] { return !running() || Contains(output(), wanted); });
  const std::string log = output();
  const size_t start = log.find(wanted);
  Require(start != std::string::npos, "the server did not log {:?}:\n{}", event, log);
  return log.substr(start, log.find('\n', start) - start);
}

ServerProcess::Page ServerProcess::Get(const std::string& path) const {
  const RawSocket socket(http_address_);
  socket.Send(fmt::format("GET {} HTTP/1.0\r\n\r\n", path));
  const std::string reply = socket.ReadToEnd();
  const size_t gap = reply.find("\r\n\r\n");
  if (gap == std::string::npos) return {};
  return {std::stoi(reply.substr(reply.find(' '), 4)), reply.substr(gap + 4)};
}

double ServerProcess::Metric(std::string_view name, std::string_view labels) const {
  double sum = 0;
  const std::vector<std::string> lines = absl::StrSplit(Get("/metrics").body, '\n');
  for (const std::string& line : lines) {
    if (line.substr(0, line.find_first_of("{ ")) == name && Contains(line, labels)) {
      sum += std::stod(line.substr(line.rfind(' ')));
    }
  }
  return sum;
}

int ServerProcess::Stop() {
  Signal(SIGTERM);
  return Wait();
}

Identity MakeIdentity(const fs::path& folder, const std::string& name, const Words& flags) {
  Identity identity{folder / (name + ".crt"), folder / (name + ".key")};
  Words command{"openssl",
                "req",
                "-x509",
                "-newkey",
                "ec",
                "-pkeyopt",
                "ec_paramgen_curve:P-256",
                "-nodes",
                "-subj",
                "/CN=" + name,
                "-addext",
                "subjectAltName=IP:127.0.0.1,DNS:" + name + ".invalid",
                "-out",
                identity.certificate,
                "-keyout",
                identity.key};
  command.insert(command.end(), flags.begin(), flags.end());
  const Outcome made = RunCommand(command);
  Require(made.exit_code == 0, "openssl failed: {}", made.output);
  return identity;
}

}  // namespace qlinear::test
