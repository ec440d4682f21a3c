// A whole MLP, or each row's weighted sum of routed experts. The intermediate values stay on the
// device, in F32.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <ranges>

#include "base/error.h"
#include "server/engine/pass.h"
#include "server/ops/describe.h"
#include "server/ops/operands.h"
#include "server/ops/ops.h"

namespace qlinear {
namespace {

constexpr int64_t kRoutingBytesPerSlot = sizeof(Term) + sizeof(int32_t);

// A row of F32 values for each slot, which is a pair of an input row and one of its experts.
OutputRows TakeSlots(Pass& pass, int pitch) {
  const int64_t floats = int64_t{pass.rows()} * std::max(pass.operation().top_k, 1) * pitch;
  return {pass.lane().scratch().Take(4 * floats), pitch, FloatType::kF32};
}

OutputRows TakeHiddenSlots(Pass& pass) {
  const Block& block = *pass.operation().block;
  const int halves = block.gating == Gating::kNone ? 1 : 2;
  return TakeSlots(pass, RoundUp(halves * block.held_width(), kInputAlignment));
}

void AddMlp(Pass& pass, const Mlp& mlp, const InputRows& input, OutputRows hidden,
            OutputRows output) {
  const Block& block = *pass.operation().block;
  const GateFormula& formula = pass.operation().formula;
  if (mlp.gate != nullptr) pass.Multiply(0, *mlp.gate, input, hidden);
  pass.Multiply(0, *mlp.up, input, hidden.From(0, mlp.gate != nullptr ? block.held_width() : 0),
                block.gating == Gating::kNone ? formula.activation : Activation::kIdentity);

  InputRows activated{
      .data = hidden.data, .count = input.count, .pitch = hidden.pitch, .type = hidden.type};
  if (block.gating == Gating::kHalves) activated.gate = {1, block.held_width(), formula};
  if (block.gating == Gating::kInterleaved) activated.gate = {2, 1, formula};
  pass.Multiply(1, *mlp.down, activated, output);
}

void LowerMlp(Pass& pass) {
  const Block& block = *pass.operation().block;
  if (block.held_width() == 0) return;
  AddMlp(pass, block.mlps.front(), pass.input(), TakeHiddenSlots(pass), pass.output(0));
}

// Sorts the slots by expert, so that each expert is read once, and notes the terms that put the
// rows together again.
void LowerExperts(Pass& pass) {
  const Block& block = *pass.operation().block;
  const int top_k = pass.operation().top_k;
  const int slots = pass.rows() * top_k;
  const int64_t routing_bytes = slots * kRoutingBytesPerSlot;
  const std::span routing(pass.lane().shared().Take<std::byte>(routing_bytes), routing_bytes);
  auto* terms = reinterpret_cast<Term*>(routing.data());
  auto* picks = reinterpret_cast<int32_t*>(terms + slots);

  const auto for_each_choice = [&](const auto& visit) {
    int term = 0;
    for (const Segment& segment : pass.segments()) {
      for (int i = segment.first_row * top_k; i < (segment.first_row + segment.rows) * top_k; ++i)
        visit(term++, segment.call->expert_ids[i], segment.call->expert_weights[i]);
    }
  };
  // Each expert's count of slots, then its first slot, and in the end the one past its last.
  absl::InlinedVector<int, 256> ends(block.mlps.size());
  const auto is_held = [&](int expert) {
    return expert >= 0 && block.mlps[expert].up->weights != nullptr;
  };
  for_each_choice([&](int /*term*/, int expert, float /*weight*/) {
    if (is_held(expert)) ++ends[expert];
  });
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), 0);
  for_each_choice([&](int term, int expert, float weight) {
    const int slot = is_held(expert) ? ends[expert]++ : -1;
    terms[term] = {slot, weight};
    if (slot >= 0) picks[slot] = term / top_k;
  });

  const OutputRows hidden = TakeHiddenSlots(pass);
  const OutputRows parts = TakeSlots(pass, block.out_features());
  for (int expert = 0, first = 0; expert < std::ssize(ends); first = ends[expert++]) {
    InputRows input = pass.input();
    input.count = ends[expert] - first;
    if (input.count == 0) continue;
    // An expert that takes the first rows in order, as each does at M = 1, needs no list. All such
    // experts then share one upload.
    if (!std::ranges::equal(std::span(picks + first, input.count),
                            std::views::iota(0, input.count)))
      input.picks = &picks[first];
    AddMlp(pass, block.mlps[expert], input, hidden.From(first, 0), parts.From(first, 0));
  }
  pass.Mix({.parts = reinterpret_cast<const float*>(parts.data),
            .terms = terms,
            .rows = pass.rows(),
            .columns = parts.pitch,
            .terms_per_row = top_k,
            .output = pass.output(0)},
           routing);
}

std::optional<Clamp> ReadClamp(const v1::Clamp& clamp) {
  const bool has_limit = clamp.kind() > v1::CLAMP_KIND_NONE;
  const bool has_alpha = clamp.kind() == v1::CLAMP_KIND_SWIGLU;
  Require(v1::ClampKind_IsValid(clamp.kind()), "expected a clamp's kind from 0 to {}, found {}",
          static_cast<int>(v1::ClampKind_MAX), static_cast<int>(clamp.kind()));
  for (const auto& [name, value, is_needed] :
       {std::tuple("limit", clamp.limit(), has_limit), {"alpha", clamp.alpha(), has_alpha}}) {
    Require(is_needed ? value > 0 && std::isfinite(value) : value == 0,
            "expected {} {} for this kind of clamp, found {}", is_needed ? "a positive" : "no",
            name, value);
  }
  if (clamp.kind() == v1::CLAMP_KIND_UNSPECIFIED) return std::nullopt;
  return Clamp{static_cast<ClampKind>(clamp.kind() - v1::CLAMP_KIND_NONE), clamp.limit(),
               clamp.alpha()};
}

GateFormula ChooseFormula(const Block& block, std::optional<Activation> activation,
                          std::optional<Clamp> asked_clamp) {
  const GateFormula own = block.formula.value_or(GateFormula());
  const Clamp clamp = asked_clamp.value_or(own.clamp);
  Require(clamp.kind == ClampKind::kNone || block.gating != Gating::kNone,
          "expected no clamp, because {:?} has no gate", block.name);
  if (clamp.kind == ClampKind::kSwiglu) {
    Require(!activation, "expected no activation, because {:?} is a clamped SwiGLU", block.name);
    return {.clamp = clamp};
  }
  Require(activation || (block.formula && own.clamp.kind != ClampKind::kSwiglu),
          "expected an activation, because that of {:?} is unknown for this type of model",
          block.name);
  return {activation.value_or(own.activation), clamp};
}

void ReadRouting(const v1::FeedForwardRequest& request, Call& call) {
  const int rows = call.rows;
  const Block& block = *call.operation.block;
  const auto& ids = request.expert_ids();
  const auto& weights = request.expert_weights();
  if (!block.routed) {
    Require(ids.empty() && weights.empty(),
            "expected no expert_ids or expert_weights for the plain MLP {:?}, found {} and {}",
            block.name, ids.size(), weights.size());
    return;
  }
  Require(!ids.empty() && ids.size() % rows == 0 && weights.size() == ids.size(),
          "expected top-k expert_ids and expert_weights for each of {} rows, found {} and {}", rows,
          ids.size(), weights.size());
  call.operation.top_k = static_cast<int>(ids.size() / rows);
  if (call.operation.top_k > kMaxTermsPerRow) {
    Fail(Code::kResourceExhausted, "the limit is {} experts for a row, found {}", kMaxTermsPerRow,
         call.operation.top_k);
  }
  for (const int32_t id : ids) {
    Require(id >= -1 && id < std::ssize(block.mlps),
            "expected expert_ids of -1, or from 0 to {}, found {}", block.mlps.size() - 1, id);
  }
  call.expert_ids = {ids.data(), ids.data() + ids.size()};
  call.expert_weights = {weights.data(), weights.data() + weights.size()};
}

}  // namespace

void PrepareFeedForward(const v1::FeedForwardRequest& request, std::span<const uint8_t> input,
                        Call& call, v1::FeedForwardResponse& response) {
  const Block& block = call.model->GetBlock(request.block());
  Operation& operation = call.operation;
  operation.lower = block.routed ? LowerExperts : LowerMlp;
  operation.block = &block;
  operation.in_features = block.in_features();
  operation.formula =
      ChooseFormula(block, ReadActivation(request.activation()), ReadClamp(request.clamp()));
  const FloatType wanted = ReadInput(request.input(), input, request.output_dtype(), call);
  ReadRouting(request, call);

  const Interval held{0, block.held_rows()};
  AddOutput(block.out_features(), {&held, 1}, wanted, call, *response.mutable_output());
  DescribeOrigin(*call.model, *response.mutable_origin());
  const int64_t mlps = std::max(operation.top_k, 1);
  const int64_t floats = 2 * block.held_width() + block.out_features();
  operation.multiply_adds =
      mlps * block.held_width() * (2 * block.in_features() + block.out_features());
  operation.shared_bytes = mlps * kRoutingBytesPerSlot;
  operation.scratch_bytes = mlps * (block.scratch_per_row + 4 * floats + 4 * kProductOverhead);
}

}  // namespace qlinear
