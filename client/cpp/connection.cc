#include "client/cpp/connection.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "base/error.h"
#include "base/token_file.h"
#include "proto/wire.h"

namespace qlinear {

std::shared_ptr<grpc::Channel> Connect(const ClientOptions& options, const std::string& name,
                                       const std::string& address) {
  grpc::ChannelArguments arguments;
  if (name != address) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, name);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // no_proxy would not know the address.
  }
  arguments.SetMaxReceiveMessageSize(kMaxReplyBytes + kMiB);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // The client retries by itself. gRPC's way would copy every message of a stream.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5'000);  // The time that connecting may take.
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1'000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 10'000);
  for (const auto& [name, value] : kTransportArguments) arguments.SetInt(name, value);
  const auto credentials =
      options.tls ? grpc::SslCredentials({.pem_root_certs = options.tls->root_certificates,
                                          .pem_private_key = options.tls->key,
                                          .pem_cert_chain = options.tls->certificate})
                  : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel(address, credentials, arguments);
}

void PrepareContext(grpc::ClientContext& context, const ClientOptions& options, Time deadline,
                    uint64_t fingerprint) {
  if (fingerprint != 0) context.AddMetadata(kFingerprintHeader, std::to_string(fingerprint));
  if (!options.token.empty()) context.AddMetadata("authorization", "Bearer " + options.token);
  if (options.shards.size() > 1) context.AddMetadata(kJoinsShardsHeader, "1");
  context.set_deadline(ToWire(deadline));
}

void CheckToken(const ClientOptions& options) {
  Require(options.token.empty() || IsToken(options.token),
          "expected a token of printable ASCII, without spaces");
}

void CheckName(std::string_view name) {
  if (!IsValidUtf8(name)) Fail(Code::kInvalidArgument, "expected UTF-8, found {}", Quoted(name));
}

absl::Status OutcomeOf(const grpc::Status& status) {
  const bool hung_up = status.error_code() == grpc::StatusCode::CANCELLED;
  return hung_up ? absl::UnavailableError("the server hung up") : FromWire(status);
}

absl::Status Limit::Check(Time now) const {
  if (stop.stop_requested()) return absl::CancelledError("the call was cancelled");
  return now < deadline ? absl::OkStatus() : absl::DeadlineExceededError("the deadline passed");
}

}  // namespace qlinear
