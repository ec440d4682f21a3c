// What the operations' requests and responses have in common.
#pragma once

#include <optional>
#include <span>

#include "qlinear/v1/linear.pb.h"
#include "server/engine/call.h"

namespace qlinear {

// Empty if it is unset.
std::optional<Activation> ReadActivation(v1::Activation activation);
FloatType ReadOutputType(v1::DataType wanted, FloatType if_unset);

// For a call that has its model and its operation's in_features. Returns the type that the caller
// wants, which a shard leaves for the client to round to.
FloatType ReadInput(const v1::Tensor& input, std::span<const uint8_t> data,
                    v1::DataType output_dtype, Call& call);

// Adds an output with `columns` of the `width` that the whole has.
void AddOutput(int width, std::span<const Interval> columns, FloatType wanted, Call& call,
               v1::Tensor& output);

}  // namespace qlinear
