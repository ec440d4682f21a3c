// In place of the plugin's executor: all results are zeros. What llama.cpp then takes is its own.
#include <ggml-impl.h>

#include <cstring>

#include "client/frontends/ggml/executor.h"

namespace qlinear::ggml {

Executor::Executor() = default;

void Executor::Compute(const ggml_cgraph& graph) {
  for (int index = graph.n_nodes - 1; index >= 0; --index) {
    const ggml_tensor* node = graph.nodes[index];
    if (IsView(node)) continue;
    std::memset(node->data, 0, ggml_nbytes(node));
    if (const auto block = BlockEndingAt(graph, index)) index = block->first_node;
  }
}

}  // namespace qlinear::ggml
