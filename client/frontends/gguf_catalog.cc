#include "client/frontends/gguf_catalog.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/names.h"
#include "base/sample.h"

namespace qlinear {
namespace {

constexpr std::string_view kHoleMark = "qlinear hole, of ";
constexpr int kCountDigits = 7;

Projection ProjectionOf(std::string_view leaf) {
  if (leaf.starts_with("ffn_down")) return Projection::kDown;
  if (leaf.starts_with("ffn_up") || leaf.starts_with("ffn_gate_up")) return Projection::kUp;
  return leaf.starts_with("ffn_gate") ? Projection::kGate : Projection::kOther;
}

// llama.cpp's graphs use these as whole operands of products, and in no other way.
bool IsOnlyMultiplied(std::string_view leaf) {
  return ProjectionOf(leaf) != Projection::kOther ||
         IsOneOf(leaf, {"attn_q", "attn_k", "attn_v", "attn_qkv", "attn_output", "attn_gate",
                        "attn_q_a", "attn_q_b", "attn_kv_a_mqa", "attn_kv_b", "ssm_in", "ssm_out",
                        "in_proj", "out_proj", "output"});
}

Placement PlacementOf(const v1::StoredTensor& stored, std::string_view leaf) {
  constexpr int64_t kFewestOutputs = 16;
  const bool is_minor = leaf.starts_with("ffn_gate_inp") || stored.shape(0) < kFewestOutputs;
  if (stored.bytes() == std::ssize(stored.sample()) || (is_minor && stored.shape_size() == 2))
    return Placement::kTooSmall;
  return IsOnlyMultiplied(leaf) ? Placement::kRemote : Placement::kBoth;
}

// Empty unless each can be divided out of a product again.
std::vector<float> ScalesIn(const v1::StoredTensor& stored, size_t layers) {
  std::vector<float> scales(layers);
  const size_t bytes = layers * sizeof(float);
  if (stored.dtype() != "F32" || stored.sample().size() != bytes ||
      stored.bytes() != std::ssize(stored.sample()))
    return {};
  std::memcpy(scales.data(), stored.sample().data(), bytes);
  const bool are_usable = std::ranges::all_of(scales, [](float s) { return std::isnormal(s); });
  return are_usable ? scales : std::vector<float>();
}

std::string_view AsText(std::span<const uint8_t> data) {
  return {reinterpret_cast<const char*>(data.data()), data.size()};
}

}  // namespace

GgufCatalog::GgufCatalog(v1::ListLayersResponse listing) : listing_(std::move(listing)) {
  absl::flat_hash_map<std::string, const v1::BlockInfo*> blocks;
  for (const v1::BlockInfo& block : listing_.blocks()) blocks[block.name()] = &block;
  absl::flat_hash_map<std::string, const v1::StoredTensor*> served;
  for (const v1::StoredTensor& tensor : listing_.tensors()) {
    if (!tensor.layers().empty()) served[tensor.name()] = &tensor;
  }

  for (const v1::StoredTensor& stored : listing_.tensors()) {
    const auto [stem, suffix] = SplitLast(stored.name());
    if (suffix != "weight" || stored.shape_size() < 2) continue;
    if (stored.layers_size() != (stored.shape_size() == 2 ? 1 : stored.shape(0))) continue;
    const std::string_view leaf = SplitLast(stem).second;
    ServedWeight weight{.stored = &stored,
                        .placement = PlacementOf(stored, leaf),
                        .block = blocks[stored.block()],
                        .projection = ProjectionOf(leaf),
                        .bias = served[fmt::format("{}.bias", stem)]};
    if (const v1::StoredTensor* scales = served[fmt::format("{}.scale", stem)]) {
      weight.scales = ScalesIn(*scales, stored.layers_size());
      if (weight.scales.empty()) continue;
    }
    weights_.emplace(stored.name(), std::move(weight));
  }
}

const ServedWeight* GgufCatalog::Find(std::string_view tensor) const {
  const auto found = weights_.find(std::string(tensor));
  return found == weights_.end() ? nullptr : &found->second;
}

bool HasSampleOf(const v1::StoredTensor& stored, std::span<const uint8_t> data) {
  const std::string& sample = stored.sample();
  if (stored.bytes() != std::ssize(data) || sample.size() > data.size()) return false;
  if (const int holes = HoleLabel::CountIn(data))
    return AsText(data).starts_with(HoleLabel{holes, sample}.ToBytes());
  return sample == TakeSample(stored.bytes(), std::ssize(sample), [&](int64_t at, auto to) {
           std::memcpy(to.data(), data.data() + at, to.size());
         });
}

int HoleLabel::CountIn(std::span<const uint8_t> data) {
  std::string_view text = AsText(data);
  int holes = 0;
  const bool is_hole = absl::ConsumePrefix(&text, kHoleMark) &&
                       absl::SimpleAtoi(text.substr(0, kCountDigits), &holes);
  return is_hole ? holes : 0;
}

std::string HoleLabel::ToBytes() const {
  return fmt::format("{}{:0{}}{}", kHoleMark, holes, kCountDigits, sample);
}

}  // namespace qlinear
