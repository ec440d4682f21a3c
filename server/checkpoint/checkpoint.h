#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "kernels/format/quantized_matrix.h"
#include "server/checkpoint/config.h"
#include "server/checkpoint/layer_finder.h"
#include "server/checkpoint/schemes/scheme.h"

namespace qlinear {

// An open checkpoint: its headers are read and checked, and its weights are read layer by layer.
class Checkpoint {
 public:
  // `path` is a safetensors or GGUF file, a folder of them, or a model's folder in the Hugging Face
  // cache.
  Checkpoint(const std::filesystem::path& path, const Root& root);

  // Hugging Face's model type, or GGUF's architecture. Empty if unknown.
  const std::string& model_type() const { return model_type_; }
  bool is_gguf() const { return is_gguf_; }
  // The language model's part of config.json.
  const Config& config() const { return config_; }

  const std::vector<StoredLayer>& layers() const { return contents_.layers; }
  // The names of the tensors that belong to no linear layer, sorted.
  const std::vector<std::string>& other_tensors() const { return contents_.other_tensors; }

  // These are thread-safe.
  QuantizedMatrix Read(const StoredLayer& layer) const;
  // All but the codes, for a dense layer that is stored as [out, in]. They are its "weight".
  static QuantizedMatrix ReadOutline(const StoredLayer& layer);

 private:
  std::string model_type_;
  bool is_gguf_ = false;
  Config config_;
  LayerReader read_quantized_;
  Contents contents_;
};

}  // namespace qlinear
