#pragma once

#include <thread>

#include "client/cli/load_generator.h"
#include "client/cpp/split.h"
#include "client/cpp/transport/shared_rings.h"

namespace qlinear::test {

inline constexpr const char* kMoeSample = "awq_moe_mixtral";
inline constexpr const char* kMoeBlock = "model.layers.0.block_sparse_moe.experts";
inline constexpr const char* kMoeRouter = "model.layers.0.block_sparse_moe.gate";

// Valid calls for that sample, of both kinds and all types. The last two are no decode calls.
inline std::vector<v1::Call> MoeCalls() {
  v1::LayerInfo layer;
  layer.set_name(kMoeRouter);
  layer.set_in_features(128);
  v1::BlockInfo block;
  block.set_name(kMoeBlock);
  block.set_in_features(128);
  block.set_experts(4);
  std::vector<v1::Call> calls;
  std::mt19937 random;
  for (int i = 0; i < 24; ++i) {
    const CallShape shape{"m", i < 22 ? 1 + i % 3 : 17, static_cast<v1::DataType>(1 + i / 2 % 4),
                          2};
    calls.push_back(i % 2 == 0 ? RandomCall(layer, shape, random)
                               : RandomCall(block, shape, random));
  }
  return calls;
}

// Makes calls in shared memory, without a dispatcher.
class RingClient {
 public:
  explicit RingClient(const Descriptor& memory) : rings_(memory) {}

  void Send(const v1::Call& call) {
    const std::string request = EncodeWithoutData(call);
    const std::span<const uint8_t> input = AsBytes(InputOf(call).data());
    rings_.Send(++last_id_, {.is_gemv = call.has_gemv(),
                             .request = request,
                             .input = input,
                             .rows = CountRows(call, input),
                             .limit = {Clock::now() + std::chrono::minutes(5)},
                             .reply_bytes_per_row = 512});
  }

  // All at once. Returns the encoded results, in the same order.
  std::vector<std::string> Call(std::span<const v1::Call> calls) {
    const uint64_t first_id = last_id_ + 1;
    for (const v1::Call& call : calls) Send(call);
    std::vector<Arrival> arrivals;
    for (; arrivals.size() < calls.size(); std::this_thread::yield()) rings_.Receive(arrivals);
    std::vector<std::string> results(calls.size());
    for (Arrival& arrival : arrivals) {
      ThrowIfError(qlinear::StatusOf(arrival.reply.result));
      arrival.reply.PutDataInside();
      results.at(arrival.id - first_id) = arrival.reply.result.SerializeAsString();
    }
    return results;
  }

 private:
  shm::Rings rings_;
  uint64_t last_id_ = 0;
};

}  // namespace qlinear::test
