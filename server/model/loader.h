#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "base/machine.h"
#include "kernels/backend.h"
#include "server/model/model.h"
#include "storage/file.h"

namespace qlinear {

// Routers and output heads: small errors there change which expert or token wins.
inline constexpr const char* kDefaultKeepDense =
    R"(^(output|proj_out|score|classifier)$|(^|\.))"
    R"((gate|\w*router\w*|shared_expert_gate|ffn_gate_inp\w*|)"
    R"((\w+_)?heads?|embed_out|unembed\w*|output_layer|predictions)(\.|$))";

struct LoadOptions {
  std::string name;  // Empty takes it from the path.
  std::filesystem::path path;
  std::string layers;    // A regex; empty loads all.
  std::string quantize;  // A scheme for the dense layers; empty leaves them.
  std::string keep_dense = kDefaultKeepDense;
  Shard shard;
  Root root;
  int threads = UsableCores();
  // Asked between layers. A true answer ends the load with CANCELLED.
  std::function<bool()> cancelled = [] { return false; };
};

// The name that the model will have.
std::string ModelName(const LoadOptions& options);

// Reads, tiles and uploads layers in parallel. Refuses at once a model that clearly cannot fit.
std::unique_ptr<Model> LoadModel(const LoadOptions& options, Backend& backend);

// The same reading and checking, but nothing is kept of the weights but their layouts.
std::unique_ptr<Model> InspectModel(const LoadOptions& options, TileOrder order);

}  // namespace qlinear
