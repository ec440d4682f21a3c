// The commands that list, load and unload.
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <regex>

#include "base/arithmetic.h"
#include "client/cli/commands.h"

namespace qlinear {
namespace {

void PrintJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
#if GOOGLE_PROTOBUF_VERSION >= 5026000  // the command also builds against a user's own gRPC
  options.always_print_fields_with_no_presence = true;
#else
  options.always_print_primitive_fields = true;
#endif
  options.preserve_proto_field_names = true;
  std::string text;
  std::ignore = google::protobuf::util::MessageToJsonString(message, &text, options);
  fmt::print("{}", text);
}

template <typename Infos>
void KeepMatches(const std::regex& filter, Infos& all) {
  const auto differs = [&](const auto& info) { return !std::regex_search(info.name(), filter); };
  all.erase(std::remove_if(all.begin(), all.end(), differs), all.end());
}

void PrintModel(const v1::ModelInfo& model) {
  fmt::print("{}: {} layers, {:.1f} MiB, from {}, fingerprint {:016x}\n", Printable(model.name()),
             model.layers(), static_cast<double>(model.bytes()) / kMiB, Printable(model.path()),
             model.fingerprint());
}

}  // namespace

void ListLayersCommand(const Arguments& arguments) {
  const std::regex filter(arguments.filter);
  v1::ListLayersResponse listing = ValueOf(Client(arguments.client).ListLayers(arguments.model));
  KeepMatches(filter, *listing.mutable_layers());
  KeepMatches(filter, *listing.mutable_blocks());
  if (arguments.json) return PrintJson(listing);
  fmt::print("model {} on {}\n\n", Printable(listing.model()), Printable(listing.device()));
  const auto layer_row = [](const auto&... cells) {
    fmt::print("{:>7} {:>7}  {:<24} {:<11} {:>11}  {:<4} {:>6}  {}\n", cells...);
  };
  layer_row("N", "K", "format", "kernel", "bytes", "bias", "error", "layer");
  for (const v1::LayerInfo& layer : listing.layers()) {
    const double error = layer.quantization_error();
    layer_row(layer.out_features(), layer.in_features(), Printable(layer.format()),
              Printable(layer.kernel()), layer.bytes(), layer.has_bias() ? "yes" : "no",
              error > 0 ? fmt::format("{:.2f}%", 100 * error) : "-", Printable(layer.name()));
  }
  if (listing.blocks().empty()) return;
  const auto block_row = [](const auto&... cells) {
    fmt::print("{:>7} {:>7} {:>7} {:>7}  {:<14} {}\n", cells...);
  };
  fmt::print("\n");
  block_row("N", "K", "width", "experts", "activation", "block");
  for (const v1::BlockInfo& block : listing.blocks()) {
    block_row(block.out_features(), block.in_features(), block.intermediate_features(),
              block.experts(),
              block.activation().empty() ? "unknown" : Printable(block.activation()),
              Printable(block.name()));
  }
}

void ListModelsCommand(const Arguments& arguments) {
  const v1::ListModelsResponse listing = ValueOf(Client(arguments.client).ListModels());
  if (arguments.json) return PrintJson(listing);
  for (const v1::ModelInfo& model : listing.models()) PrintModel(model);
  if (listing.servers_size() < 2) return;
  for (const v1::ServerModels& server : listing.servers()) {
    const std::string nothing = server.failure().empty() ? "no models" : server.failure();
    fmt::print("\nat {}:\n", Printable(server.address()));
    if (server.models().empty()) fmt::print("  {}\n", Printable(nothing));
    for (const v1::ModelInfo& model : server.models()) {
      fmt::print("  ");
      PrintModel(model);
    }
  }
}

void LoadCommand(const Arguments& arguments) {
  PrintModel(ValueOf(Client(arguments.client).LoadModel(arguments.load)));
}

void UnloadCommand(const Arguments& arguments) {
  ThrowIfError(Client(arguments.client).UnloadModel(arguments.model));
}

}  // namespace qlinear
