// A loaded model. It never changes, so any number of calls can share it.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/format/slicing.h"
#include "server/model/inventory.h"
#include "server/model/samples.h"

namespace qlinear {

// Part `index`, from 0, of `count`.
struct Shard {
  int index = 0;
  int count = 1;
};

// The part of a layer that this process holds. No rows means nothing.
struct Slice {
  int all_rows = 0;
  int all_columns = 0;
  Intervals rows{{0, all_rows}};
  Intervals columns{{0, all_columns}};
  bool has_bias = true;  // If the layer has one.

  bool has_all_columns() const {
    return columns.size() == 1 && columns.front().count == all_columns;
  }
};

struct Layer {
  std::string name;
  Slice slice;
  std::string format;
  double quantization_error = 0;     // Of quantizing on load.
  std::unique_ptr<Weights> weights;  // Null if the slice is empty.

  int out_features() const { return slice.all_rows; }
  int in_features() const { return slice.all_columns; }

  // These are all of the slice.
  int held_rows() const { return weights ? weights->layout().rows : 0; }
  int held_columns() const { return weights ? weights->layout().columns : 0; }
  int64_t bytes() const { return weights ? weights->layout().bytes : 0; }
  int64_t scratch_per_row() const { return weights ? weights->ScratchPerRow() : 0; }
  bool has_bias() const { return weights && weights->layout().bias_at < bytes(); }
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

// One MLP, or a set of experts.
struct Block {
  std::string name;
  std::vector<Mlp> mlps;
  bool routed = false;
  Gating gating = Gating::kNone;
  int width = 0;                       // Between the two stages, of the widest MLP.
  std::optional<GateFormula> formula;  // Empty where the model's type is unknown.
  int64_t scratch_per_row = 0;         // The most that one MLP's products take.

  int in_features() const { return mlps.front().up->in_features(); }
  int out_features() const { return mlps.front().down->out_features(); }
  int held_width() const { return routed ? width : mlps.front().down->held_columns(); }
  int held_rows() const { return routed ? out_features() : mlps.front().down->held_rows(); }
  // Empty where the formula is unknown.
  const char* FormulaName() const;
};

class Model {
 public:
  Model(std::string name, std::string path, std::vector<Layer> layers, Shard shard = {});

  const std::string& name() const { return name_; }
  const std::string& path() const { return path_; }
  const std::vector<Layer>& layers() const { return layers_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  Shard shard() const { return shard_; }
  // Of the whole model and how it was loaded, so it is the same on all its shards.
  uint64_t fingerprint() const { return fingerprint_; }
  // When it replaced what the server started with, in microseconds since 1970, or 0.
  int64_t loaded_at() const { return loaded_at_; }
  int64_t bytes() const;
  const Inventory& inventory() const { return inventory_; }
  const std::vector<SampledTensor>& tensors() const { return tensors_; }

  // Null if there is none.
  const Layer* FindLayer(const std::string& name) const;
  const Block* FindBlock(const std::string& name) const;
  // These fail with NOT_FOUND.
  const Layer& GetLayer(const std::string& name) const;
  const Block& GetBlock(const std::string& name) const;

  // For the loader, before the model is shared.
  void SetBlocks(std::vector<Block> blocks);
  void set_inventory(Inventory value) { inventory_ = std::move(value); }
  void set_tensors(std::vector<SampledTensor> value) { tensors_ = std::move(value); }
  void set_fingerprint(uint64_t value) { fingerprint_ = value; }
  void set_loaded_at(int64_t value) { loaded_at_ = value; }

 private:
  std::string name_;
  std::string path_;
  std::vector<Layer> layers_;
  std::vector<Block> blocks_;
  Inventory inventory_;
  std::vector<SampledTensor> tensors_;
  Shard shard_;
  uint64_t fingerprint_ = 0;
  int64_t loaded_at_ = 0;
  absl::flat_hash_map<std::string, const Layer*> layer_by_name_;
  absl::flat_hash_map<std::string, const Block*> block_by_name_;
};

}  // namespace qlinear
