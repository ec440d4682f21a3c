#include <CLI/CLI.hpp>
#include <cstdlib>
#include <map>

#include "base/token_file.h"
#include "client/cli/commands.h"

namespace qlinear {
namespace {

template <typename Enum>
void AddChoice(CLI::App& command, const char* flag, Enum& value, const char* help,
               const std::map<std::string, Enum>& choices) {
  command
      .add_option_function<std::string>(
          flag, [&value, choices](const std::string& name) { value = choices.at(name); }, help)
      ->transform(CLI::IsMember(choices, CLI::ignore_case));
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", QLINEAR_VERSION);
    app_.require_subcommand(1)->fallthrough();
    AddConnectionFlags();
    AddComputeCommands();
    AddBench();
    AddSlim();
    AddAdminCommands();
  }

  int Run(int argc, char** argv) {
    CLI11_PARSE(app_, argc, argv);
    return EXIT_SUCCESS;
  }

 private:
  CLI::App& Add(const char* name, const char* help, void (*run)(const Arguments&)) {
    return *app_.add_subcommand(name, help)->callback([this, run] { run(arguments_); });
  }

  void AddConnectionFlags() {
    ClientOptions& client = arguments_.client;
    client.retry = false;
    client.timeout = std::chrono::minutes(10);
    const auto add_file = [&](const char* flag, const char* help,
                              const std::function<void(const std::string&)>& read) {
      return app_.add_option_function<std::string>(flag, read, help)->check(CLI::ExistingFile);
    };
    const auto tls = [&client]() -> TlsOptions& {
      return client.tls ? *client.tls : client.tls.emplace();
    };

    app_.add_option("--server", client.address, "HOST:PORT or unix:PATH; replicas with commas")
        ->capture_default_str()
        ->envname("QLINEAR_SERVER");
    app_.add_option("--shard", client.shards, "In place of --server: once for each shard")
        ->allow_extra_args(false);
    app_.add_option("--model", arguments_.model, "Needed where the server has several");
    app_.add_option_function<double>(
            "--timeout", [&client](double seconds) { client.timeout = FromSeconds(seconds); },
            "Seconds for each call; default 600")
        ->check(CLI::Range(1e-6, 1e6));
    app_.add_flag("--wait", client.retry, "Keep trying while the server is away or loading");
    app_.add_flag("--unary", client.unary, "One RPC for each call, instead of the Compute stream");
    AddChoice(app_, "--transport", client.transport,
              "auto shares memory with a server on this machine",
              {{"auto", Transport::kAuto},
               {"grpc", Transport::kGrpc},
               {"shared-memory", Transport::kSharedMemory}});
    add_file("--token-file", "Its first token is the bearer token",
             [&client](const std::string& path) {
               client.token = TokenFile::ParseStrictly(ReadSmallFile(path), path).tokens.front();
             });
    app_.add_flag_callback("--tls", [tls] { tls(); }, "Use TLS, and trust the system's CAs");
    add_file("--tls-ca", "Use TLS, and trust this CA",
             [tls](const std::string& path) { tls().root_certificates = ReadSmallFile(path); });
    auto* cert =
        add_file("--tls-cert", "This client's certificate",
                 [tls](const std::string& path) { tls().certificate = ReadSmallFile(path); });
    cert->needs(add_file("--tls-key", "Its key", [tls](const std::string& path) {
                  tls().key = ReadSmallFile(path);
                })->needs(cert));
  }

  void AddInputType(CLI::App& command) {
    auto types = float_types_;
    types["fp8"] = v1::DATA_TYPE_F8_E4M3;
    AddChoice(command, "--input-dtype", arguments_.input_dtype, "Round the input to this type",
              types);
  }

  void AddOutputFlags(CLI::App& command, const char* type_flag, const char* type_help) {
    command.add_option("-o,--output", arguments_.output,
                       "A .npy or .safetensors file; else a corner is printed");
    AddChoice(command, type_flag, arguments_.output_dtype, type_help, float_types_);
  }

  void AddCallFlags(CLI::App& command) {
    command.add_option("-i,--input", arguments_.input, "A .npy or .safetensors file of [..., K]")
        ->required();
    command.add_option("--tensor", arguments_.tensor, "Which tensor of a .safetensors file");
    AddInputType(command);
    AddOutputFlags(command, "--output-dtype", "Default: the input's");
    AddChoice(command, "--activation", arguments_.activation, "",
              {{"identity", v1::ACTIVATION_IDENTITY},
               {"relu", v1::ACTIVATION_RELU},
               {"gelu", v1::ACTIVATION_GELU},
               {"gelu_tanh", v1::ACTIVATION_GELU_TANH},
               {"silu", v1::ACTIVATION_SILU},
               {"quick_gelu", v1::ACTIVATION_QUICK_GELU},
               {"relu2", v1::ACTIVATION_RELU2}});
  }

  void AddComputeCommands() {
    CLI::App& layers = Add("layers", "List a model's layers and blocks", ListLayersCommand);
    layers.add_option("filter", arguments_.filter, "Only those whose names contain a match")
        ->type_name("REGEX");
    layers.add_flag("--json", arguments_.json);

    CLI::App& gemv = Add("gemv", "Multiply an input by one or more layers", GemvCommand);
    gemv.add_option("layers", arguments_.layers)->required();
    AddCallFlags(gemv);

    CLI::App& block = Add("feed-forward", "Run an MLP, or routed experts", FeedForwardCommand);
    block.add_option("block", arguments_.block)->required();
    AddCallFlags(block);
    AddChoice(block, "--clamp", arguments_.clamp, "In place of the model's own",
              {{"none", v1::CLAMP_KIND_NONE},
               {"before_activation", v1::CLAMP_KIND_BEFORE_ACTIVATION},
               {"after_activation", v1::CLAMP_KIND_AFTER_ACTIVATION},
               {"swiglu", v1::CLAMP_KIND_SWIGLU}});
    block.add_option("--limit", arguments_.limit, "Of the clamp");
    block.add_option("--alpha", arguments_.alpha, "Of --clamp swiglu");
    block.add_option("--expert-ids", arguments_.expert_ids, "M × top-k, row by row; -1 skips")
        ->delimiter(',')
        ->allow_extra_args(false);
    block.add_option("--expert-weights", arguments_.expert_weights, "One for each id")
        ->delimiter(',')
        ->allow_extra_args(false);

    CLI::App& dequantize = Add("dequantize", "Fetch a layer's weights", DequantizeCommand);
    dequantize.add_option("layer", arguments_.layers)->required()->expected(1);
    AddOutputFlags(dequantize, "--dtype", "Default: f32");
    dequantize.add_option("--first-row", arguments_.first_row);
    dequantize.add_option("--row-count", arguments_.row_count, "Default: the rest");

    Add("verify", "Check Gemv against a float64 product with Dequantize's weights", VerifyCommand)
        .add_option("layers", arguments_.layers, "Default: the first eight");
  }

  void AddBench() {
    CLI::App& bench = Add("bench", "Measure latency and throughput", BenchCommand);
    bench.option_defaults()->always_capture_default();
    bench.add_option("layers", arguments_.layers, "Called in turn; default: the first")
        ->default_str("");
    bench.add_option("--block", arguments_.blocks, "Blocks to call, too")->default_str("");
    bench.add_option("--batch", arguments_.batch, "Rows in a call")->check(CLI::Range(1, 65536));
    bench.add_option("--top-k", arguments_.top_k, "Experts for a row; 0 takes up to 8")
        ->check(CLI::Range(0, 64));
    bench.add_option("--concurrency", arguments_.concurrency, "Calls in flight")
        ->check(CLI::Range(1, 65536));
    bench.add_option("--connections", arguments_.connections, "Clients that share them")
        ->check(CLI::Range(1, 256));
    bench.add_option("--seconds", arguments_.seconds)->check(CLI::Range(0.001, 3600.0));
    bench.add_flag("--json", arguments_.json);
    AddInputType(bench);
  }

  void AddSlim() {
    CLI::App& slim = Add("slim", "Copy a GGUF file without what the server has", SlimCommand);
    slim.add_option("input", arguments_.input, "The file that the server has loaded")->required();
    slim.add_option("output", arguments_.output, "For llama.cpp's frontends")->required();
  }

  void AddAdminCommands() {
    Add("models", "List the loaded models", ListModelsCommand).add_flag("--json", arguments_.json);

    v1::LoadModelRequest& request = arguments_.load;
    CLI::App& load =
        Add("load", "Load a checkpoint, or replace the model of its name", LoadCommand);
    load.add_option("path", *request.mutable_path(), "Under the server's --model-root")->required();
    load.add_option("--name", *request.mutable_name(), "Default: from the path");
    load.add_option("--layers", *request.mutable_layers(), "As the server's flag");
    load.add_option("--quantize", *request.mutable_quantize(), "As the server's flag");
    load.add_option_function<std::string>(
        "--keep-dense", [&request](const std::string& pattern) { request.set_keep_dense(pattern); },
        "As the server's flag");

    Add("unload", "Stop serving a model", UnloadCommand)
        .add_option("name", arguments_.model)
        ->required();
  }

  const std::map<std::string, v1::DataType> float_types_{
      {"f16", v1::DATA_TYPE_F16}, {"bf16", v1::DATA_TYPE_BF16}, {"f32", v1::DATA_TYPE_F32}};
  Arguments arguments_;
  CLI::App app_{"Calls a qlinear server.", "qlinear"};
};

}  // namespace
}  // namespace qlinear

int main(int argc, char** argv) {
  return qlinear::ExitCodeOf("qlinear", [&] { return qlinear::CommandLine().Run(argc, argv); });
}
