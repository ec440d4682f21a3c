// The operations. Each is one file, which checks a request, describes its response, and lowers it
// to steps. Every refusal says what was expected and what came.
#pragma once

#include <span>

#include "qlinear/v1/linear.pb.h"
#include "server/engine/call.h"

namespace qlinear {

// These take a call that has its model, and fill in all but its outputs' addresses. `input` is the
// data of the request's tensor, wherever that lies. The call then points into both.
void PrepareGemv(const v1::GemvRequest& request, std::span<const uint8_t> input, Call& call,
                 v1::GemvResponse& response);
void PrepareFeedForward(const v1::FeedForwardRequest& request, std::span<const uint8_t> input,
                        Call& call, v1::FeedForwardResponse& response);

}  // namespace qlinear
