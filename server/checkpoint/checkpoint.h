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
  // `path` is as OpenWeightFiles takes it.
  Checkpoint(const std::filesystem::path& path, const Root& root);

  Writer writer() const { return scheme_.writer; }
  // config.json. For GGUF, the architecture as its model_type, and the keys that bear on blocks.
  const Config& config() const { return config_; }

  const Tensors& tensors() const { return tensors_; }
  const Contents& contents() const { return contents_; }
  const std::vector<StoredLayer>& layers() const { return contents_.layers; }
  const std::vector<std::filesystem::path>& unread_files() const { return unread_files_; }

  // These are thread-safe.
  QuantizedMatrix Read(const StoredLayer& layer) const;
  // All but the codes, for a dense layer that is stored as [out, in]. They are its "weight".
  static QuantizedMatrix ReadOutline(const StoredLayer& layer);

 private:
  Config config_;
  Scheme scheme_;
  Tensors tensors_;
  Contents contents_;
  std::vector<std::filesystem::path> unread_files_;
};

}  // namespace qlinear
