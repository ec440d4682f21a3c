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

void Pass::Add(const Segment& segment) {
  segments_.push_back(segment);
  rows_ += segment.rows;
}

void Pass::Clear() {
  segments_.clear();
  rows_ = 0;
  weight_bytes_ = 0;
}

void Pass::AddFirstStage(std::vector<Product>& products) {
  CopyIn();
  const Operation& operation = this->operation();
  outputs_.clear();
  for (int i = 0; i < operation.output_count(); ++i) {
    outputs_.push_back({lane_.shared().Take(rows_ * operation.output_bytes(i)),
                        operation.out_features(i), operation.output_type});
  }
  if (operation.block != nullptr) return AddHiddenProducts(products);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Layer& layer = *operation.layers[i];
    if (layer.weights == nullptr) continue;
    products.push_back(Use(layer, InputFor(layer), outputs_[i], operation.formula.activation));
  }
}

void Pass::CopyIn() {
  const Operation& operation = this->operation();
  const int pitch = RoundUp(operation.in_features(), kInputAlignment);
  const int64_t pitch_bytes = int64_t{pitch} * SizeOf(operation.input_type);
  const int64_t row_bytes = operation.input_bytes();
  uint8_t* data = lane_.shared().Take(rows_ * pitch_bytes);
  float* scales =
      operation.input_type == FloatType::kE4M3 ? lane_.shared().Take<float>(rows_) : nullptr;
  input_ = {
      .data = data, .scales = scales, .count = rows_, .pitch = pitch, .type = operation.input_type};

  for (const Segment& segment : segments_) {
    for (int row = segment.first_row; row < segment.first_row + segment.rows; ++row) {
      std::memcpy(data, segment.call->input + row * row_bytes, row_bytes);
      data += pitch_bytes;
      if (scales != nullptr) *scales++ = segment.call->row_scales[row];
    }
  }
}

// A shard's part of a down projection takes only some of the input's columns.
InputRows Pass::InputFor(const Layer& layer) {
  if (layer.slice.has_all_columns()) return input_;
  const int64_t size = SizeOf(input_.type);
  InputRows part = input_;
  part.pitch = RoundUp(layer.held_columns(), kInputAlignment);
  uint8_t* data = lane_.shared().Take(rows_ * size * part.pitch);
  part.data = data;
  for (int row = 0; row < rows_; ++row) {
    uint8_t* to = data + row * size * part.pitch;
    for (const auto [first, count] : layer.slice.columns)
      to = std::copy_n(input_.RowData(row) + first * size, count * size, to);
  }
  return part;
}

// The intermediate values stay on the device, in F32.
void Pass::AddHiddenProducts(std::vector<Product>& products) {
  const Block& block = *operation().block;
  visits_.clear();
  const int width = block.held_width();
  if (block.routed) {
    Route();
  } else if (width > 0) {
    visits_.push_back({&block.mlps.front(), input_, 0});
  }
  const bool gated = block.gating != Gating::kNone;
  hidden_ = TakeSlots(RoundUp(gated ? 2 * width : width, kInputAlignment));
  for (const auto& [mlp, input, slot] : visits_) {
    if (mlp->gate != nullptr) products.push_back(Use(*mlp->gate, input, hidden_.From(slot, 0)));
    products.push_back(Use(*mlp->up, input, hidden_.From(slot, mlp->gate != nullptr ? width : 0),
                           gated ? Activation::kIdentity : operation().formula.activation));
  }
}

void Pass::AddSecondStage(std::vector<Product>& products) {
  const Block* block = operation().block;
  if (block == nullptr) return;
  Gate gate;
  if (block->gating == Gating::kHalves) gate = {1, block->held_width(), operation().formula};
  if (block->gating == Gating::kInterleaved) gate = {2, 1, operation().formula};
  parts_ = block->routed ? TakeSlots(block->out_features()) : outputs_.front();
  for (const auto& [mlp, input, slot] : visits_) {
    const InputRows activated{.data = hidden_.At(slot, 0),
                              .count = input.count,
                              .pitch = hidden_.pitch,
                              .type = hidden_.type,
                              .gate = gate};
    products.push_back(Use(*mlp->down, activated, parts_.From(slot, 0)));
  }
}

void Pass::MixExperts() {
  if (operation().top_k == 0) return;
  lane_.Mix({.parts = reinterpret_cast<const float*>(parts_.data),
             .terms = terms_,
             .rows = rows_,
             .columns = parts_.pitch,
             .terms_per_row = operation().top_k,
             .output = outputs_.front()});
}

// Sorts the (row, expert) pairs by expert, so that each expert is read once, and notes the terms
// that put the rows together again.
void Pass::Route() {
  const int top_k = operation().top_k;
  const int slots = rows_ * top_k;
  terms_ = lane_.shared().Take<Term>(slots);
  auto* picks = lane_.shared().Take<int32_t>(slots);

  choices_.clear();
  for (const Segment& segment : segments_) {
    for (int i = segment.first_row * top_k; i < (segment.first_row + segment.rows) * top_k; ++i) {
      terms_[choices_.size()].weight = segment.call->expert_weights[i];
      choices_.emplace_back(segment.call->expert_ids[i], choices_.size());
    }
  }
  std::ranges::sort(choices_);

  for (int slot = 0; slot < slots; ++slot) {
    const auto [expert, term] = choices_[slot];
    const Mlp* mlp = &operation().block->mlps[expert];
    terms_[term].row = mlp->up->weights != nullptr ? slot : -1;
    if (terms_[term].row < 0) continue;
    picks[slot] = term / top_k;
    if (visits_.empty() || visits_.back().mlp != mlp) {
      visits_.push_back({mlp, input_, slot});
      visits_.back().input.count = 0;
    }
    // An expert that takes the first rows in order, as each does at M = 1, needs no list. All such
    // experts then share one upload.
    Visit& visit = visits_.back();
    if (picks[slot] != visit.input.count++) visit.input.picks = &picks[visit.first_slot];
  }
}

// A row of F32 values for each (row, expert) pair.
OutputRows Pass::TakeSlots(int pitch) {
  const int64_t floats = int64_t{rows_} * std::max(operation().top_k, 1) * pitch;
  return {lane_.scratch().Take(4 * floats), pitch, FloatType::kF32};
}

Product Pass::Use(const Layer& layer, const InputRows& input, OutputRows output,
                  Activation activation) {
  weight_bytes_ += layer.bytes();
  return {layer.weights.get(), input, output, activation};
}

PassReport Pass::Report() const {
  return {*segments_.front().call->model, static_cast<int>(segments_.size()), rows_, weight_bytes_};
}

void Pass::Collect() {
  int row = 0;
  for (Segment& segment : segments_) {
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
