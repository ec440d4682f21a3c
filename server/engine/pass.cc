#include "server/engine/pass.h"

#include <algorithm>
#include <cstring>

namespace qlinear {
namespace {

bool InputIsFinite(const Call& call, int64_t row) {
  const Operation& operation = call.operation;
  return AllFinite(operation.input_type, call.input + row * operation.input_bytes(),
                   operation.in_features()) &&
         (call.row_scales.empty() || std::isfinite(call.row_scales[row])) &&
         AllFinite(FloatType::kF32, call.expert_weights.data() + row * operation.top_k,
                   operation.top_k);
}

// A NaN or an infinity in the input is the caller's own, and passes through.
absl::Status CheckRange(const Segment& segment, const OutputRows& results) {
  for (int i = 0; i < segment.rows; ++i) {
    const int row = segment.first_row + i;
    if (!AllFinite(results.type, results.At(i, 0), results.pitch) &&
        InputIsFinite(*segment.call, row)) {
      return absl::OutOfRangeError(
          fmt::format("a result of input row {} is too large for {}", row, NameOf(results.type)));
    }
  }
  return absl::OkStatus();
}

}  // namespace

void Pass::Launch(std::span<const Segment> segments) {
  const Operation& operation = segments.front().call->operation;
  lane_.shared().Reset();
  lane_.scratch().Reset();
  products_.clear();
  weight_bytes_ = 0;
  CopyIn(operation, segments);
  outputs_.clear();
  for (int i = 0; i < operation.output_count(); ++i) {
    outputs_.push_back({lane_.shared().Take(rows() * operation.output_bytes(i)),
                        operation.out_features(i), operation.output_type});
  }

  if (operation.block != nullptr) return LaunchBlock(operation, segments);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    AddProduct(*operation.layers[i], input_, outputs_[i], operation.formula.activation);
  }
  Multiply();
}

void Pass::CopyIn(const Operation& operation, std::span<const Segment> segments) {
  int rows = 0;
  for (const Segment& segment : segments) rows += segment.rows;
  const int pitch = RoundUp(operation.in_features(), kInputAlignment);
  const int64_t pitch_bytes = int64_t{pitch} * SizeOf(operation.input_type);
  const int64_t row_bytes = operation.input_bytes();
  uint8_t* data = lane_.shared().Take(rows * pitch_bytes);
  float* scales =
      operation.input_type == FloatType::kE4M3 ? lane_.shared().Take<float>(rows) : nullptr;
  input_ = {
      .data = data, .scales = scales, .count = rows, .pitch = pitch, .type = operation.input_type};

  for (const Segment& segment : segments) {
    for (int row = segment.first_row; row < segment.first_row + segment.rows; ++row) {
      std::memcpy(data, segment.call->input + row * row_bytes, row_bytes);
      data += pitch_bytes;
      if (scales != nullptr) *scales++ = segment.call->row_scales[row];
    }
  }
}

// The intermediate values stay on the device, in F32.
void Pass::LaunchBlock(const Operation& operation, std::span<const Segment> segments) {
  const Block& block = *operation.block;
  visits_.clear();
  const Term* terms = block.routed ? Route(operation, segments) : nullptr;
  if (!block.routed) visits_.push_back({&block.mlps.front(), input_, 0});

  const int width = block.intermediate_features();
  const bool gated = block.gating != Gating::kNone;
  const auto take_slots = [&](int pitch) {
    const int64_t floats = int64_t{rows()} * std::max(operation.top_k, 1) * pitch;
    return OutputRows{lane_.scratch().Take(4 * floats), pitch, FloatType::kF32};
  };
  const OutputRows hidden = take_slots(RoundUp(gated ? 2 * width : width, kInputAlignment));
  for (const auto& [mlp, input, slot] : visits_) {
    if (mlp->gate != nullptr) AddProduct(*mlp->gate, input, hidden.From(slot, 0));
    AddProduct(*mlp->up, input, hidden.From(slot, mlp->gate != nullptr ? width : 0),
               gated ? Activation::kIdentity : operation.formula.activation);
  }
  Multiply();

  Gate gate;
  if (block.gating == Gating::kHalves) gate = {1, width, operation.formula};
  if (block.gating == Gating::kInterleaved) gate = {2, 1, operation.formula};
  const OutputRows parts = block.routed ? take_slots(block.out_features()) : outputs_.front();
  for (const auto& [mlp, input, slot] : visits_) {
    const InputRows activated{.data = hidden.At(slot, 0),
                              .count = input.count,
                              .pitch = hidden.pitch,
                              .type = hidden.type,
                              .gate = gate};
    AddProduct(*mlp->down, activated, parts.From(slot, 0));
  }
  Multiply();

  if (!block.routed) return;
  lane_.Mix({.parts = reinterpret_cast<const float*>(parts.data),
             .terms = terms,
             .rows = rows(),
             .columns = block.out_features(),
             .terms_per_row = operation.top_k,
             .output = outputs_.front()});
}

// Sorts the (row, expert) pairs by expert, so that each expert is read once. Returns the terms
// that put the rows together again.
const Term* Pass::Route(const Operation& operation, std::span<const Segment> segments) {
  const int top_k = operation.top_k;
  const int slots = rows() * top_k;
  auto* terms = lane_.shared().Take<Term>(slots);
  auto* picks = lane_.shared().Take<int32_t>(slots);
  choices_.clear();
  for (const Segment& segment : segments) {
    for (int i = segment.first_row * top_k; i < (segment.first_row + segment.rows) * top_k; ++i) {
      terms[choices_.size()].weight = segment.call->expert_weights[i];
      choices_.emplace_back(segment.call->expert_ids[i], choices_.size());
    }
  }
  std::ranges::sort(choices_);

  for (int slot = 0; slot < slots; ++slot) {
    const auto [expert, term] = choices_[slot];
    terms[term].row = slot;
    picks[slot] = term / top_k;
    const Mlp* mlp = &operation.block->mlps[expert];
    if (visits_.empty() || visits_.back().mlp != mlp) {
      visits_.push_back({mlp, input_, slot});
      visits_.back().input.count = 0;
    }
    // An expert that takes the first rows in order, as each does at M = 1, needs no list. All such
    // experts then share one upload.
    Visit& visit = visits_.back();
    if (picks[slot] != visit.input.count++) visit.input.picks = &picks[visit.first_slot];
  }
  return terms;
}

void Pass::AddProduct(const Layer& layer, const InputRows& input, OutputRows output,
                      Activation activation) {
  products_.push_back({layer.weights.get(), input, output, activation});
  weight_bytes_ += layer.bytes();
}

void Pass::Multiply() {
  lane_.Multiply(products_);
  products_.clear();
}

void Pass::Collect(std::span<Segment> segments) const {
  int row = 0;
  for (Segment& segment : segments) {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const OutputRows results = outputs_[i].From(row, 0);
      segment.call->outputs[i]->append(reinterpret_cast<const char*>(results.data),
                                       results.At(segment.rows, 0) - results.data);
      segment.status.Update(CheckRange(segment, results));
    }
    row += segment.rows;
  }
}

}  // namespace qlinear
