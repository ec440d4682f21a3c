#include "client/frontends/ggml/blocks.h"

#include <absl/container/inlined_vector.h>
#include <ggml-impl.h>

#include <algorithm>
#include <array>

#include "client/frontends/ggml/weights.h"

namespace qlinear::ggml {
namespace {

using Node = const ggml_tensor*;

struct Function {
  std::string_view name;  // ggml's, which unlike its number is the same in each version.
  v1::Activation activation = v1::ACTIVATION_UNSPECIFIED;
  v1::ClampKind clamp = v1::CLAMP_KIND_NONE;
};

constexpr auto kFunctions = std::to_array<Function>({
    {"SWIGLU", v1::ACTIVATION_SILU},
    {"SWIGLU_CLAMP", v1::ACTIVATION_SILU, v1::CLAMP_KIND_BEFORE_ACTIVATION},
    {"SWIGLU_OAI", v1::ACTIVATION_UNSPECIFIED, v1::CLAMP_KIND_SWIGLU},
    {"GEGLU", v1::ACTIVATION_GELU_TANH},
    {"GEGLU_ERF", v1::ACTIVATION_GELU},
    {"GEGLU_QUICK", v1::ACTIVATION_QUICK_GELU},
    {"REGLU", v1::ACTIVATION_RELU},
    {"SILU", v1::ACTIVATION_SILU},
    {"GELU", v1::ACTIVATION_GELU_TANH},
    {"GELU_ERF", v1::ACTIVATION_GELU},
    {"GELU_QUICK", v1::ACTIVATION_QUICK_GELU},
    {"RELU", v1::ACTIVATION_RELU},
});

// The places of a GLU node's parameters.
constexpr int kIsSwapped = 1;
constexpr int kAlpha = 2;
constexpr int kLimit = 3;

// Each method says whether a node is that part of a block, along with all that leads to it. After
// one has said no, the parser is of no further use.
class Parser {
 public:
  // x · Wᵀ, and the bias if the server has one.
  bool Stage(Node node, Projection projection) {
    const bool is_biased = node->op == GGML_OP_ADD || node->op == GGML_OP_ADD_ID;
    const Node product = is_biased ? node->src[0] : node;
    const ServedWeight* weight = WeightOfProduct(product);
    if (weight == nullptr || weight->block == nullptr || weight->projection != projection ||
        !weight->scales.empty() || is_biased != (weight->bias != nullptr))
      return false;
    if (is_biased) {
      if (node->src[1]->op != GGML_OP_NONE || node->src[2] != product->src[2]) return false;
      biases_.emplace_back(weight->bias, node->src[1]);
      members_.push_back(node);
    }
    members_.push_back(product);
    if (!Agree(call_.block, weight->block) || !Agree(call_.ids, Node{product->src[2]}))
      return false;
    if (projection == Projection::kDown) return Hidden(product->src[1]);
    // Llama 4 weights the input, so that each expert has its own.
    return Agree(call_.input, Node{product->src[1]}) &&
           (call_.ids == nullptr || call_.input->ne[1] == 1);
  }

  // What lies between the two stages.
  bool Hidden(Node node) {
    members_.push_back(node);
    if (node->op == GGML_OP_SQR) {
      return node->src[0]->op == GGML_OP_UNARY && Hidden(node->src[0]) &&
             std::exchange(call_.activation, v1::ACTIVATION_RELU2) == v1::ACTIVATION_RELU;
    }
    if (node->op != GGML_OP_GLU && node->op != GGML_OP_UNARY) return false;
    const auto* function = std::ranges::find(kFunctions, ggml_op_desc(node), &Function::name);
    if (function == kFunctions.end()) return false;
    call_.activation = function->activation;
    call_.clamp.set_kind(function->clamp);
    if (function->clamp != v1::CLAMP_KIND_NONE) {
      call_.clamp.set_limit(ggml_get_op_params_f32(node, kLimit));
      call_.clamp.set_alpha(ggml_get_op_params_f32(node, kAlpha));
    }
    const bool is_gated = node->op == GGML_OP_GLU;
    if (is_gated && ggml_get_op_params_i32(node, kIsSwapped) != 0) return false;
    return FirstStage(node->src[0], node->src[1]) && call_.block->gated() == is_gated;
  }

  // Each expert's result, times its weight.
  bool Weighted(Node node) {
    members_.push_back(node);
    if (node->op != GGML_OP_MUL || !Stage(node->src[0], Projection::kDown)) return false;
    const Node weights = call_.weights = node->src[1];
    return call_.ids != nullptr && weights->type == GGML_TYPE_F32 && weights->ne[0] == 1 &&
           weights->ne[1] == node->ne[1] && weights->ne[2] == node->ne[2];
  }

  // ((term 0 + term 1) + term 2) + …, or a copy of the only one.
  bool Sum(Node node) {
    absl::InlinedVector<Node, 16> terms;
    if (node->op == GGML_OP_CONT) {
      members_.push_back(std::exchange(node, node->src[0]));
    } else if (node->op != GGML_OP_ADD) {
      return false;
    }
    for (; node->op == GGML_OP_ADD && node->src[1]->op == GGML_OP_VIEW; node = node->src[0]) {
      members_.push_back(node);
      terms.push_back(node->src[1]);
    }
    if (node->op != GGML_OP_VIEW) return false;
    terms.push_back(node);
    const Node all = node->src[0];
    call_.top_k = static_cast<int>(terms.size());
    for (size_t index = terms.size(); const Node term : terms) {
      members_.push_back(term);
      if (term->src[0] != all || term->view_offs != --index * all->nb[1] ||
          term->ne[0] != all->ne[0] || term->ne[1] != all->ne[2] || term->nb[1] != all->nb[2])
        return false;
    }
    return Weighted(all);
  }

  bool Mlp(Node node) { return Stage(node, Projection::kDown) && call_.ids == nullptr; }

  // Once the nodes have their memory.
  std::optional<BlockCall> Finish(const ggml_cgraph& graph, int last) && {
    for (const auto& [stored, bias] : biases_) {
      if (!HasSampleOf(*stored, BytesOf(*bias))) return std::nullopt;
    }
    int index = last;
    for (size_t missing = members_.size() - 1; missing > 0;) {
      if (--index < 0) return std::nullopt;
      const Node node = graph.nodes[index];
      const bool is_member = std::ranges::count(members_, node) > 0;
      if (is_member ? IsNeededElsewhere(graph, index) : !IsView(node)) return std::nullopt;
      missing -= is_member ? 1 : 0;
    }
    call_.first_node = index;
    return std::move(call_);
  }

 private:
  template <typename T>
  static bool Agree(const T*& known, const T* found) {
    if (known == nullptr) known = found;
    return known == found;
  }

  bool FirstStage(Node gate, Node up) {
    if (up == nullptr) return Stage(gate, Projection::kUp);
    if (gate->op != GGML_OP_VIEW)
      return Stage(gate, Projection::kGate) && Stage(up, Projection::kUp);
    const Node both = gate->src[0];
    const auto is_half = [&](Node view, size_t offset) {
      members_.push_back(view);
      return view->op == GGML_OP_VIEW && view->src[0] == both && view->view_offs == offset &&
             2 * view->ne[0] == both->ne[0] && view->ne[1] == both->ne[1] &&
             view->ne[2] == both->ne[2] && std::equal(view->nb, view->nb + 3, both->nb);
    };
    return is_half(gate, 0) && is_half(up, both->nb[1] / 2) && Stage(both, Projection::kUp);
  }

  bool IsNeededElsewhere(const ggml_cgraph& graph, int index) const {
    const Node node = graph.nodes[index];
    int64_t own_uses = 0;
    for (const Node member : members_) own_uses += std::ranges::count(member->src, node);
    return (node->flags & GGML_TENSOR_FLAG_OUTPUT) != 0 ||
           ggml_node_get_use_count(&graph, index) != own_uses;
  }

  BlockCall call_;
  absl::InlinedVector<Node, 32> members_;
  absl::InlinedVector<std::pair<const v1::StoredTensor*, Node>, 3> biases_;
};

}  // namespace

const ServedWeight* WeightOfProduct(Node node) {
  if (node->op != GGML_OP_MUL_MAT && node->op != GGML_OP_MUL_MAT_ID) return nullptr;
  const ServedWeight* weight = Weights::Get().Served(node->src[0]);
  const Node input = node->src[1];
  const bool is_plain = weight != nullptr && input->type == GGML_TYPE_F32 &&
                        input->nb[0] == sizeof(float) &&
                        (node->op == GGML_OP_MUL_MAT_ID || ggml_is_matrix(node->src[0]));
  return is_plain ? weight : nullptr;
}

bool ContinuesBlock(Node node) {
  switch (node->op) {
    case GGML_OP_GLU:
    case GGML_OP_UNARY:
    case GGML_OP_SQR: return Parser().Hidden(node);
    case GGML_OP_MUL: return Parser().Weighted(node);
    case GGML_OP_CONT: return Parser().Sum(node);
    case GGML_OP_ADD:
    case GGML_OP_ADD_ID: {
      const ServedWeight* weight = WeightOfProduct(node->src[0]);
      return weight != nullptr ? Parser().Stage(node, weight->projection) : Parser().Sum(node);
    }
    default: return false;
  }
}

std::optional<BlockCall> BlockEndingAt(const ggml_cgraph& graph, int last) {
  for (const auto whole : {&Parser::Mlp, &Parser::Sum}) {
    if (Parser parser; (parser.*whole)(graph.nodes[last]))
      return std::move(parser).Finish(graph, last);
  }
  return std::nullopt;
}

bool IsView(Node node) { return ggml_op_is_empty(node->op); }

}  // namespace qlinear::ggml
