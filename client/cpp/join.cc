#include "client/cpp/join.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/memory.h"
#include "kernels/format/activation.h"
#include "kernels/format/quantized_matrix.h"

namespace qlinear {
namespace {

static_assert(v1::Activation_MAX - v1::ACTIVATION_IDENTITY == static_cast<int>(Activation::kRelu2));

// Calls `visit(index in the whole, values, count)` for each interval of each row.
template <typename Visitor>
void ForEachInterval(const v1::Tensor& tensor, std::span<const uint8_t> data, int64_t whole_rows,
                     int64_t width, int64_t first_row, Visitor visit) {
  const auto& pairs = tensor.part().intervals();
  const int64_t size = SizeOf(TypeOf(tensor.dtype()));
  ExpectWellFormed(tensor.shape_size() == 2 && pairs.size() % 2 == 0 &&
                   tensor.part().width() == width);
  ExpectWellFormed(tensor.shape(0) == 0 ||
                   (first_row >= 0 && tensor.shape(0) <= whole_rows - first_row));
  for (int64_t row = first_row; row < first_row + tensor.shape(0); ++row) {
    for (int i = 0; i < pairs.size(); i += 2) {
      const int64_t count = pairs[i + 1];
      ExpectWellFormed(pairs[i] >= 0 && count >= 0 && pairs[i] + count <= width &&
                       count * size <= std::ssize(data));
      visit(row * width + pairs[i], data.data(), count);
      data = data.subspan(count * size);
    }
  }
}

v1::Tensor JoinTensors(std::span<const Reply::Output> parts, Activation activation) {
  const v1::Tensor& first = *parts.front().tensor;
  const int64_t width = first.part().width();
  ExpectWellFormed(first.shape_size() == 2 && first.shape(0) > 0 && first.shape(0) <= kMaxRows &&
                   width > 0 && width <= kMaxFeatures);
  const int64_t rows = first.shape(0);
  std::vector<float> sums(rows * width);
  // Shards refuse to overflow, so a part that is not finite comes from an input that is not.
  std::vector<bool> poisoned(rows);
  for (const auto& [part, bytes] : parts) {
    ExpectWellFormed(part->dtype() == v1::DATA_TYPE_F32);
    ForEachInterval(*part, bytes, rows, width, 0,
                    [&](int64_t at, const uint8_t* values, int64_t count) {
                      for (int64_t i = 0; i < count; ++i) sums[at + i] += LoadAs<float>(values, i);
                      if (!AllFinite(FloatType::kF32, values, count)) poisoned[at / width] = true;
                    });
  }
  if (activation != Activation::kIdentity) {
    for (float& sum : sums) sum = Activate(activation, sum);
  }

  const FloatType type = TypeOf(first.part().dtype());
  v1::Tensor whole;
  Describe(whole, type, rows, width);
  std::string& data = *whole.mutable_data();
  data.resize(sums.size() * SizeOf(type));
  Narrow(sums, type, data.data());
  for (int64_t row = 0; row < rows; ++row) {
    if (poisoned[row] || AllFinite(type, &data[row * width * SizeOf(type)], width)) continue;
    Fail(Code::kOutOfRange, "a result of input row {} is too large for {}", row, NameOf(type));
  }
  return whole;
}

}  // namespace

void CheckOrigins(std::span<const v1::Origin> origins) {
  std::vector<bool> present(origins.size());
  for (const v1::Origin& origin : origins) {
    if (origin.shards() == std::ssize(origins)) present.at(origin.shard()) = true;
  }
  if (std::ranges::count(present, false) > 0) {
    std::vector<std::string> found(origins.size());
    std::ranges::transform(origins, found.begin(), [](const v1::Origin& origin) {
      return fmt::format("{}/{}", origin.shard(), origin.shards());
    });
    Fail(Code::kFailedPrecondition, "expected each of {} shards once, found {}", origins.size(),
         fmt::join(found, ", "));
  }
  for (const v1::Origin& origin : origins) {
    if (origin.fingerprint() == origins.front().fingerprint()) continue;
    Fail(Code::kUnavailable, "shards {} and {} have different weights or load options",
         origins.front().shard(), origin.shard());
  }
}

Reply JoinReplies(std::vector<Reply> parts, v1::Activation activation) {
  const auto origin_of = [](const Reply& part) -> auto& { return OriginOf(part.result); };
  std::ranges::sort(parts, {}, [&](const Reply& part) { return origin_of(part).shard(); });
  std::vector<v1::Origin> origins(parts.size());
  std::ranges::transform(parts, origins.begin(), origin_of);
  CheckOrigins(origins);

  // Each of the first part's tensors makes way for the whole, once it has been read.
  const auto function = static_cast<Activation>(std::max(activation - v1::ACTIVATION_IDENTITY, 0));
  std::vector<Reply::Output> outputs(parts.size());
  for (size_t i = 0; v1::Tensor* whole : OutputsOf(parts.front().result)) {
    std::ranges::transform(parts, outputs.begin(),
                           [&](Reply& part) { return part.Outputs().at(i); });
    *whole = JoinTensors(outputs, function);
    ++i;
  }
  return {std::move(parts.front().result)};
}

v1::ListLayersResponse JoinListings(std::vector<v1::ListLayersResponse> parts) {
  if (parts.size() == 1) return std::move(parts.front());
  std::vector<v1::Origin> origins(parts.size());
  std::ranges::transform(parts, origins.begin(), [](const auto& part) { return part.origin(); });
  CheckOrigins(origins);

  v1::ListLayersResponse whole = std::move(parts.back());
  parts.pop_back();
  for (int i = 0; i < whole.layers_size(); ++i) {
    v1::LayerInfo& layer = *whole.mutable_layers(i);
    for (const v1::ListLayersResponse& part : parts) {
      ExpectWellFormed(i < part.layers_size());
      const v1::LayerInfo& slice = part.layers(i);
      const int64_t bytes = layer.bytes() + slice.bytes();
      layer.MergeFrom(slice);  // A shard leaves out what it does not hold.
      layer.set_bytes(bytes);
    }
    layer.clear_shard_rows();
    layer.clear_shard_columns();
  }
  return whole;
}

void WeightRows::Add(const v1::DequantizeResponse& message) {
  const v1::Tensor& rows = message.rows();
  const FloatType type = TypeOf(rows.dtype());
  ExpectWellFormed(rows.shape_size() == 2);
  const int64_t width = rows.has_part() ? rows.part().width() : rows.shape(1);
  ExpectWellFormed(std::min(width, message.total_rows()) > 0 &&
                   std::max(width, message.total_rows()) <= kMaxFeatures);
  const int64_t bytes = message.total_rows() * width * SizeOf(type);

  const Lock lock(mutex_);
  if (whole_.shape().empty()) Describe(whole_, type, message.total_rows(), width);
  // It comes from other weights, which their origins will show.
  if (whole_.shape(0) != message.total_rows() || whole_.shape(1) != width) return;
  std::string& data = *whole_.mutable_data();
  if (data.empty()) Reserve(data, bytes);
  if (!rows.has_part()) {
    data += rows.data();
    return;
  }
  data.resize(bytes);
  ForEachInterval(rows, AsBytes(rows.data()), message.total_rows(), width,
                  message.first_row() - first_row_,
                  [&](int64_t at, const uint8_t* values, int64_t count) {
                    std::copy_n(values, count * SizeOf(type), &data[at * SizeOf(type)]);
                  });
}

}  // namespace qlinear
