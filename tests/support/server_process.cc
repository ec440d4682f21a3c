#include "tests/support/server_process.h"

#include <absl/strings/str_split.h>
#include <httplib.h>

#include <algorithm>
#include <csignal>

#include "base/error.h"
#include "base/names.h"

namespace qlinear::test {
namespace {

std::string FieldOf(const std::string& line, std::string_view key) {
  const std::string opening = fmt::format(R"("{}":")", key);
  const size_t start = line.find(opening) + opening.size();
  return line.substr(start, line.find('"', start) - start);
}

}  // namespace

Words ServerCommand(const Words& flags, std::string_view program) {
  Words command{Program(program)};
  for (const auto& [flag, value] : {std::pair("--device", "cpu"),
                                    {"--listen", "127.0.0.1:0"},
                                    {"--http-listen", "127.0.0.1:0"},
                                    {"--log-format", "json"}}) {
    if (std::ranges::find(flags, flag) == flags.end()) command.insert(command.end(), {flag, value});
  }
  command.insert(command.end(), flags.begin(), flags.end());
  return command;
}

ServerProcess::ServerProcess(const Words& flags, Until until, std::string_view program)
    : Process(ServerCommand(flags, program)) {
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
  const httplib::Result result = httplib::Client("http://" + http_address_).Get(path);
  return result ? Page{result->status, result->body} : Page{};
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

Identity MakeIdentity(const fs::path& folder, const std::string& name) {
  Identity identity{folder / (name + ".crt"), folder / (name + ".key")};
  const Outcome made = RunCommand(
      {"openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
       "-subj", "/CN=" + name, "-addext", "subjectAltName=IP:127.0.0.1,DNS:" + name + ".invalid",
       "-out", identity.certificate, "-keyout", identity.key});
  Require(made.exit_code == 0, "openssl failed: {}", made.output);
  return identity;
}

}  // namespace qlinear::test
