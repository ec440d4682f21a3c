#include "client/frontends/environment.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <cstdlib>

#include "base/clock.h"
#include "base/error.h"
#include "base/token_file.h"

namespace qlinear {
namespace {

std::string Variable(const char* name, const char* if_empty = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != 0 ? value : if_empty;
}

std::string FileIn(const char* variable) {
  const std::string path = Variable(variable);
  return path.empty() ? "" : ReadSmallFile(path);
}

Transport ReadTransport() {
  const std::string name = Variable("QLINEAR_TRANSPORT", "auto");
  if (name == "grpc") return Transport::kGrpc;
  if (name == "shared-memory") return Transport::kSharedMemory;
  Require(name == "auto", "expected a QLINEAR_TRANSPORT of auto, grpc or shared-memory, found {}",
          Quoted(name));
  return Transport::kAuto;
}

Duration ReadTimeout() {
  const std::string text = Variable("QLINEAR_TIMEOUT", "30");
  double seconds = 0;
  Require(absl::SimpleAtod(text, &seconds) && seconds > 0 && seconds <= 1e6,
          "expected a QLINEAR_TIMEOUT in seconds, up to a million, found {}", Quoted(text));
  return FromSeconds(seconds);
}

std::optional<TlsOptions> ReadTls() {
  const std::string flag = Variable("QLINEAR_TLS", "0");
  bool is_wanted = false;
  Require(absl::SimpleAtob(flag, &is_wanted), "expected a QLINEAR_TLS of 0 or 1, found {}",
          Quoted(flag));
  Require(Variable("QLINEAR_TLS_CERT").empty() == Variable("QLINEAR_TLS_KEY").empty(),
          "expected both QLINEAR_TLS_CERT and QLINEAR_TLS_KEY, or neither");
  if (!is_wanted && Variable("QLINEAR_TLS_CA").empty() && Variable("QLINEAR_TLS_CERT").empty())
    return std::nullopt;
  return TlsOptions{FileIn("QLINEAR_TLS_CA"), FileIn("QLINEAR_TLS_CERT"),
                    FileIn("QLINEAR_TLS_KEY")};
}

}  // namespace

FrontendOptions OptionsFromEnvironment() {
  ClientOptions client{
      .tls = ReadTls(), .timeout = ReadTimeout(), .pin = true, .transport = ReadTransport()};
  client.shards =
      absl::StrSplit(Variable("QLINEAR_SHARDS"), absl::ByAnyChar(" \t\n;"), absl::SkipEmpty());
  if (client.shards.empty()) client.shards = {Variable("QLINEAR_SERVER", client.address.c_str())};
  if (const std::string path = Variable("QLINEAR_TOKEN_FILE"); !path.empty())
    client.token = TokenFile::ParseStrictly(ReadSmallFile(path), path).tokens.front();
  return {std::move(client), Variable("QLINEAR_MODEL")};
}

}  // namespace qlinear
