#include "server/engine/pass.h"

#include <algorithm>
#include <cstring>

namespace qlinear {
namespace {

bool InputIsFinite(const Call& call, int64_t row) {
  const Operation& operation = call.operation;
  return AllFinite(operation.input_type, call.input + row * operation.input_bytes(),
                   operation.in_features) &&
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

uint8_t* OutputOf(const Segment& segment, size_t output) {
  const Call& call = *segment.call;
  return call.outputs[output] + segment.first_row * call.operation.output_bytes(output);
}

}  // namespace

void Pass::Add(const Segment& segment) {
  segments_.push_back(segment);
  rows_ += segment.rows;
}

void Pass::Clear() {
  segments_.clear();
  rows_ = 0;
}

void Pass::AddSteps(bool is_early) {
  const bool in_place = !is_early && segments_.size() == 1 && segments_.front().call->is_pinned;
  weight_bytes_ = 0;
  PlaceInput(in_place, is_early);
  const Operation& operation = this->operation();
  outputs_.clear();
  for (size_t i = 0; i < operation.out_features.size(); ++i) {
    uint8_t* data = in_place ? OutputOf(segments_.front(), i)
                             : lane_.shared().Take(rows_ * operation.output_bytes(i));
    outputs_.push_back({data, operation.out_features[i], operation.output_type});
  }
  operation.lower(*this);
}

void Pass::PlaceInput(bool in_place, bool is_early) {
  const Operation& operation = this->operation();
  const int64_t row_bytes = operation.input_bytes();
  const auto first_row_of = [&](const Segment& segment) {
    return segment.call->input + segment.first_row * row_bytes;
  };
  input_ = {.data = first_row_of(segments_.front()),
            .count = rows_,
            .pitch = RoundUp(operation.in_features, kInputAlignment),
            .type = operation.input_type};

  if (operation.input_type == FloatType::kE4M3) {
    auto* scales = lane_.shared().Take<float>(rows_);
    input_.scales = scales;
    for (const Segment& segment : segments_)
      scales = std::copy_n(&segment.call->row_scales[segment.first_row], segment.rows, scales);
  }

  const int64_t size = SizeOf(input_.type);
  const bool is_aligned = reinterpret_cast<intptr_t>(input_.data) % (kInputAlignment * size) == 0;
  if (input_.pitch == operation.in_features && (is_early || (in_place && is_aligned))) return;
  uint8_t* to = lane_.shared().Take(rows_ * size * input_.pitch);
  input_.data = to;
  for (const Segment& segment : segments_) {
    for (int row = 0; row < segment.rows; ++row, to += size * input_.pitch)
      std::memcpy(to, first_row_of(segment) + row * row_bytes, row_bytes);
  }
}

void Pass::Multiply(int stage, const Layer& layer, const InputRows& input, OutputRows output,
                    Activation activation) {
  weight_bytes_ += layer.bytes();
  steps_.stages[stage].push_back({layer.weights.get(), input, output, activation});
}

PassReport Pass::Report() const {
  return {*segments_.front().call->model, static_cast<int>(segments_.size()), rows_, weight_bytes_};
}

void Pass::Collect() {
  int row = 0;
  for (Segment& segment : segments_) {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const OutputRows results = outputs_[i].From(row, 0);
      if (uint8_t* to = OutputOf(segment, i); to != results.data)
        std::copy(results.data, results.At(segment.rows, 0), to);
      segment.status.Update(CheckRange(segment, results));
    }
    row += segment.rows;
  }
}

}  // namespace qlinear
