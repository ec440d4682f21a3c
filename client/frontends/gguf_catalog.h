// What a server can take over of a GGUF file, tensor by tensor.
#pragma once

#include <absl/container/node_hash_map.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "qlinear/v1/linear.pb.h"

namespace qlinear {

enum class Placement : uint8_t {
  kRemote,
  kBoth,      // Its products are remote, but llama.cpp may also read it in other ways.
  kTooSmall,  // To be worth a call.
};

enum class Projection : uint8_t { kOther, kGate, kUp, kDown };

// A matrix, or a stack of experts, all of which the server has.
struct ServedWeight {
  const v1::StoredTensor* stored = nullptr;
  Placement placement = Placement::kRemote;
  const v1::BlockInfo* block = nullptr;
  Projection projection = Projection::kOther;  // In that block.
  // The server's products include these two. In ggml's graphs they are nodes of their own.
  const v1::StoredTensor* bias = nullptr;
  std::vector<float> scales;  // One for each layer, or none.
};

class GgufCatalog {
 public:
  // `listing` is from ListTensors.
  explicit GgufCatalog(v1::ListLayersResponse listing);
  GgufCatalog(const GgufCatalog&) = delete;

  const v1::ListLayersResponse& listing() const { return listing_; }
  const auto& weights() const { return weights_; }
  // Null if the server cannot take it over.
  const ServedWeight* Find(std::string_view tensor) const;

 private:
  const v1::ListLayersResponse listing_;
  absl::node_hash_map<std::string, ServedWeight> weights_;
};

bool HasSampleOf(const v1::StoredTensor& stored, std::span<const uint8_t> data);

// In a slim file, a remote tensor is a hole that starts with this.
struct HoleLabel {
  // How many holes there are, if `data` is one of them, or 0.
  static int CountIn(std::span<const uint8_t> data);

  std::string ToBytes() const;

  int holes = 0;
  std::string_view sample;
};

}  // namespace qlinear
