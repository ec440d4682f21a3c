#include "server/check.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace qlinear {

void PrintAsTable(const Model& model, TileOrder order) {
  const auto row = [](const auto&... cells) {
    fmt::print("{:>8} {:>8}  {:<24} {:<12} {:>12}  {}\n", cells...);
  };
  row("N", "K", "format", "kernel", "bytes", "layer");
  for (const Layer& layer : model.layers()) {
    row(layer.out_features(), layer.in_features(), layer.format, layer.KernelName(order),
        layer.bytes(), Printable(layer.name));
  }
  for (const Block& block : model.blocks()) {
    fmt::print("block {}{}, {}\n", Printable(block.name),
               block.routed ? fmt::format(", {} experts", block.mlps.size()) : "",
               block.formula ? block.FormulaName() : "with the request's activation");
  }
  const Inventory& tensors = model.inventory();
  for (const std::string& name : tensors.unknown)
    fmt::print("unknown tensor {}\n", Printable(name));
  for (const std::string& name : tensors.unread_files)
    fmt::print("unread file {}\n", Printable(name));
  fmt::print("tensors: {} served, {} not linear weights, {} left out by --layers, {} unknown\n",
             tensors.served.size(), tensors.not_linear.size(), tensors.left_out.size(),
             tensors.unknown.size());
  fmt::print("{}: {} layers and {} blocks need {} bytes ({:.1f} MiB) on the {}\n", model.name(),
             model.layers().size(), model.blocks().size(), model.bytes(),
             static_cast<double>(model.bytes()) / kMiB, order == TileOrder::kSimd ? "CPU" : "GPU");
}

void PrintAsJson(const Model& model, TileOrder order) {
  using Json = nlohmann::ordered_json;
  Json layers = Json::array();
  for (const Layer& layer : model.layers()) {
    layers.push_back({{"name", layer.name},
                      {"out_features", layer.out_features()},
                      {"in_features", layer.in_features()},
                      {"format", layer.format},
                      {"kernel", layer.KernelName(order)},
                      {"bytes", layer.bytes()}});
  }
  Json blocks = Json::array();
  for (const Block& block : model.blocks()) {
    blocks.push_back({{"name", block.name},
                      {"experts", block.routed ? block.mlps.size() : 0},
                      {"activation", block.FormulaName()}});
  }
  const Inventory& tensors = model.inventory();
  const Json all{{"model", model.name()},
                 {"bytes", model.bytes()},
                 {"layers", layers},
                 {"blocks", blocks},
                 {"tensors",
                  {{"served", tensors.served},
                   {"not_linear", tensors.not_linear},
                   {"left_out", tensors.left_out},
                   {"unknown", tensors.unknown}}},
                 {"unread_files", tensors.unread_files}};
  fmt::print("{}\n", all.dump(-1, ' ', true, Json::error_handler_t::replace));
}

}  // namespace qlinear
