// A loaded model. It never changes, so any number of calls can share it.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace qlinear {

struct Layer {
  std::string name;
  std::string format;
  double quantization_error = 0;  // Of quantizing on load.
  std::unique_ptr<Weights> weights;

  int out_features() const { return weights->layout().rows; }
  int in_features() const { return weights->layout().columns; }
  int64_t bytes() const { return weights->layout().bytes; }
  bool has_bias() const { return weights->layout().bias_at < bytes(); }
  const char* KernelName(TileOrder order) const;
};

// down(formula(gate(x), up(x))), or down(activation(up(x))).
struct Mlp {
  const Layer* gate = nullptr;  // Null if it is ungated, or if `up` holds both.
  const Layer* up = nullptr;
  const Layer* down = nullptr;
};

// Where gate and up values lie in the output of an MLP's first stage.
enum class Gating : uint8_t { kNone, kHalves, kInterleaved };

// One MLP, or a set of experts of the same shape.
struct Block {
  std::string name;
  std::vector<Mlp> mlps;
  bool routed = false;
  Gating gating = Gating::kNone;
  std::optional<GateFormula> formula;  // Empty where the model's type is unknown.
  int64_t scratch_per_row = 0;         // The most that one MLP's products take.

  int in_features() const { return mlps.front().up->in_features(); }
  int intermediate_features() const { return mlps.front().down->in_features(); }
  int out_features() const { return mlps.front().down->out_features(); }
  // Empty where the formula is unknown.
  const char* FormulaName() const;
};

class Model {
 public:
  Model(std::string name, std::string path, std::vector<Layer> layers);

  const std::string& name() const { return name_; }
  const std::string& path() const { return path_; }
  const std::vector<Layer>& layers() const { return layers_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  int64_t bytes() const;

  // Null if there is none.
  const Layer* FindLayer(const std::string& name) const;
  const Block* FindBlock(const std::string& name) const;
  // These fail with NOT_FOUND.
  const Layer& GetLayer(const std::string& name) const;
  const Block& GetBlock(const std::string& name) const;

  // For the loader, before the model is shared.
  void SetBlocks(std::vector<Block> blocks);

 private:
  std::string name_;
  std::string path_;
  std::vector<Layer> layers_;
  std::vector<Block> blocks_;
  absl::flat_hash_map<std::string, const Layer*> layer_by_name_;
  absl::flat_hash_map<std::string, const Block*> block_by_name_;
};

}  // namespace qlinear
