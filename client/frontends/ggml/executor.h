#pragma once

#include <absl/container/node_hash_map.h>
#include <ggml-cpp.h>

#include <span>
#include <string>
#include <vector>

#include "client/frontends/ggml/blocks.h"
#include "client/frontends/shared_inputs.h"

namespace qlinear::ggml {

// Computes the splits that the scheduler gives the device, for one of llama.cpp's contexts. Each
// block is one call. Where nodes make none, products are calls and the rest runs on the CPU.
class Executor {
 public:
  Executor();

  // Throws `Error`.
  void Compute(const ggml_cgraph& graph);

 private:
  void RunBlock(const BlockCall& call, ggml_tensor& result);
  void RunProduct(const ServedWeight& weight, ggml_tensor& product);
  void RunRoutedProduct(const ServedWeight& weight, ggml_tensor& product);
  void RunOnCpu(const ggml_cgraph& graph, int index);
  // Sets the type and the shape, and returns the rows without gaps.
  std::span<const uint8_t> Describe(const ggml_tensor& input, v1::Tensor& tensor);
  // Takes out of one row of a layer's result what the graph's next nodes put in.
  void UndoBiasAndScale(const ServedWeight& weight, int layer, std::span<float> row);

  ggml_backend_ptr cpu_;
  SharedInputs shared_inputs_;
  std::string gathered_;
  absl::node_hash_map<std::string, std::vector<float>> biases_;
};

}  // namespace qlinear::ggml
