#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <span>
#include <string>
#include <vector>

#include "qlinear/client.h"

namespace qlinear {

// A frontend asks for q, k and v one by one. This learns which layers follow another with the same
// input, and fetches them with it. A result is only ever used for the very bytes that it came from,
// so a wrong guess costs time alone.
//
// For one thread at a time, and one pinned model.
class SharedInputs {
 public:
  // As Client::GemvInPlace, for a request with one layer and nothing but an input's type and shape.
  absl::StatusOr<Buffer> Multiply(Client& client, v1::GemvRequest request,
                                  std::span<const uint8_t> input, const CallOptions& options = {});

 private:
  struct Fetch {
    std::string leader;
    v1::DataType dtype = v1::DATA_TYPE_UNSPECIFIED;
    int64_t rows = 0;
    std::vector<uint8_t> input;
    absl::flat_hash_map<std::string, Buffer> unused;
  };

  Fetch* FindFetch(const v1::GemvRequest& request, std::span<const uint8_t> input);
  Fetch& StartFetch(const v1::GemvRequest& request, std::span<const uint8_t> input);

  // The newest first. In DeepSeek's attention, one other product comes between two that share.
  std::array<Fetch, 2> recent_;
  absl::flat_hash_map<std::string, std::vector<std::string>> followers_;
};

}  // namespace qlinear
