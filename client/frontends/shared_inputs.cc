#include "client/frontends/shared_inputs.h"

#include <algorithm>

#include "proto/messages.h"

namespace qlinear {

absl::StatusOr<Buffer> SharedInputs::Multiply(Client& client, v1::GemvRequest request,
                                              std::span<const uint8_t> input,
                                              const CallOptions& options) {
  const std::string layer = request.layers(0);
  Fetch* fetch = FindFetch(request, input);
  if (fetch == nullptr) {
    fetch = &StartFetch(request, input);
    for (const std::string& follower : followers_[layer]) request.add_layers(follower);
  } else if (auto ready = fetch->unused.extract(layer)) {
    return std::move(ready.mapped());
  }

  auto reply = client.GemvInPlace(request, input, options);
  if (!reply.ok()) return reply.status();
  if (std::ssize(reply->data) != request.layers_size())
    return absl::InternalError("the reply is malformed");
  for (int i = 1; i < request.layers_size(); ++i)
    fetch->unused[request.layers(i)] = std::move(reply->data[i]);

  std::vector<std::string>& followers = followers_[fetch->leader];
  const bool is_new = layer != fetch->leader && std::ranges::count(followers, layer) == 0;
  if (is_new && followers.size() + 1 < kMaxLayersPerCall) followers.push_back(layer);
  return std::move(reply->data.front());
}

SharedInputs::Fetch* SharedInputs::FindFetch(const v1::GemvRequest& request,
                                             std::span<const uint8_t> input) {
  const auto* found = std::ranges::find_if(recent_, [&](const Fetch& fetch) {
    return fetch.dtype == request.input().dtype() && fetch.rows == request.input().shape(0) &&
           fetch.leader != request.layers(0) && std::ranges::equal(fetch.input, input);
  });
  return found == recent_.end() ? nullptr : &recent_[found - recent_.begin()];
}

SharedInputs::Fetch& SharedInputs::StartFetch(const v1::GemvRequest& request,
                                              std::span<const uint8_t> input) {
  std::ranges::rotate(recent_, recent_.end() - 1);
  Fetch& fetch = recent_.front();
  for (const auto& [wrong_guess, result] : fetch.unused)
    std::erase(followers_[fetch.leader], wrong_guess);
  fetch.unused.clear();
  fetch.leader = request.layers(0);
  fetch.dtype = request.input().dtype();
  fetch.rows = request.input().shape(0);
  fetch.input.assign(input.begin(), input.end());
  return fetch;
}

}  // namespace qlinear
