#include "server/options.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <CLI/CLI.hpp>
#include <cstdlib>

namespace qlinear {
namespace {

// An empty value, as an unset shell variable gives, must not quietly turn a protection off.
CLI::Option* AddFile(CLI::App& group, const char* name, std::string& path, const char* help) {
  return group.add_option(name, path, help)->check(CLI::ExistingFile);
}

void AddAccessFlags(CLI::App& group, AccessOptions& access) {
  AddFile(group, "--token-file", access.token_file,
          "Bearer tokens that may call, one on each line");
  AddFile(group, "--admin-token-file", access.admin_token_file,
          "Tokens that may also load and unload");
  auto* cert =
      AddFile(group, "--tls-cert", access.tls.certificate, "PEM certificate chain: turns TLS on");
  cert->needs(AddFile(group, "--tls-key", access.tls.key, "Its PEM key")->needs(cert));
  AddFile(group, "--tls-client-ca", access.tls.client_ca, "Clients need a certificate from this CA")
      ->needs(cert);
  group.add_flag("--plaintext", access.plaintext, "Serve other machines without TLS")
      ->excludes(cert);
  group.add_flag("--insecure", access.insecure, "Also let anyone there call");
}

void AddLimitFlags(CLI::App& group, ServerOptions& options) {
  const CLI::Range seconds(0.01, 86400.0, "SECONDS");
  group
      .add_option("--lanes", options.lanes,
                  "Decode calls on the device at once (0: 8, or 2 on the CPU)")
      ->check(CLI::Range(0, 64));
  group.add_option("--max-queue", options.max_queue, "Calls that may wait for a lane")
      ->check(CLI::Range(1, 1'000'000));
  group.add_option("--max-bytes-in-flight", options.max_bytes_in_flight, "Of inputs and replies")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false))
      ->check(CLI::Range(kMiB, kMiB * kMiB));
  group
      .add_option("--write-timeout", options.write_timeout,
                  "Cancel an RPC whose client does not read")
      ->check(seconds);
  group.add_option("--hang-timeout", options.hang_timeout, "Exit if a kernel runs this long")
      ->check(seconds);
  group.add_option("--shutdown-timeout", options.shutdown_timeout, "Wait for calls after SIGTERM")
      ->check(seconds);
}

Shard ParseShard(const std::string& text) {
  constexpr int kMaxShards = 1024;
  const std::pair<std::string, std::string> parts = absl::StrSplit(text, absl::MaxSplits('/', 1));
  Shard shard;
  if (!absl::SimpleAtoi(parts.first, &shard.index) ||
      !absl::SimpleAtoi(parts.second, &shard.count) || shard.index < 0 ||
      shard.index >= shard.count || shard.count > kMaxShards) {
    throw CLI::ValidationError("--shard", "expected I/N with I from 0 to N - 1, and N up to 1024");
  }
  return shard;
}

// "NAME=PATH" or "PATH". A path may have an equals sign after its first slash.
LoadOptions WithSource(LoadOptions options, const std::string& source) {
  const size_t end = source.find_first_of("=/");
  const bool named = end != std::string::npos && source[end] == '=';
  if (named) options.name = source.substr(0, end);
  options.path = named ? source.substr(end + 1) : source;
  return options;
}

}  // namespace

ServerOptions ParseCommandLine(int argc, char** argv) {
  ServerOptions options;
  LoadOptions load;
  std::vector<std::string> sources;
  CLI::App app("Serves quantized linear layers over gRPC.", "qlinear-server");
  app.option_defaults()->always_capture_default();
  app.set_version_flag("--version", QLINEAR_VERSION);
  auto* model =
      app.add_option("--model", sources,
                     "A checkpoint's folder or file, or a downloaded ORG/NAME; repeatable")
          ->type_name("[NAME=]PATH")
          ->default_str("");
  app.add_option("--model-root", options.model_root,
                 "Enables LoadModel, for paths under this folder")
      ->check(CLI::ExistingDirectory);
  app.add_option("--layers", load.layers, "Load only layers whose names contain a match")
      ->type_name("REGEX");
  app.add_option("--quantize", load.quantize,
                 "Quantize dense layers: int4 or int8, [-g64|-g128][-asym]; fp6, fp5, fp8, w4afp8");
  app.add_option("--keep-dense", load.keep_dense, "What --quantize leaves; '' leaves nothing")
      ->type_name("REGEX")
      ->default_str("routers and heads");
  app.add_option_function<std::string>(
         "--shard", [&](const std::string& text) { load.shard = options.shard = ParseShard(text); },
         "Serve only part I, from 0, of each model")
      ->type_name("I/N");
  auto* check = app.add_flag("--check", options.check, "Read the models, describe them, and exit");
  app.add_flag("--json", options.json, "With --check: one line of JSON for each model")
      ->needs(check->needs(model));
  app.add_option("--device", options.device, "auto, cpu or cuda[:N]");
  app.add_option("--listen", options.listen, "gRPC: HOST:PORT or unix:PATH");
  app.add_option("--http-listen", options.http_listen, "/metrics, /healthz and /readyz");
  app.add_flag_callback(
      "--no-shared-memory", [&] { options.shared_memory = false; },
      "Keep clients on this machine on gRPC too");
  app.add_flag_callback(
      "--no-early-launch", [&] { options.launch_early = false; },
      "Never launch a lone caller's next call before it comes");
  app.add_option("--log-format", options.log_format)->check(CLI::IsMember({"text", "json"}));
  AddAccessFlags(*app.add_option_group("Access"), options.access);
  AddLimitFlags(*app.add_option_group("Limits"), options);
  try {
    app.parse(argc, argv);
    if (sources.empty() && options.model_root.empty())
      throw CLI::RequiredError("--model or --model-root");
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error) == 0 ? EXIT_SUCCESS : 2);
  }
  for (const std::string& source : sources) options.models.push_back(WithSource(load, source));
  return options;
}

}  // namespace qlinear
