#include "client/cpp/join.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/memory.h"
#include "client/cpp/split.h"
#include "kernels/format/activation.h"
#include "kernels/format/quantized_matrix.h"
#include "proto/wire.h"

namespace qlinear {
namespace {

static_assert(v1::ACTIVATION_SILU - v1::ACTIVATION_IDENTITY == static_cast<int>(Activation::kSilu));

void Expect(bool well_formed) {
  if (!well_formed) Fail(Code::kInternal, "a reply is malformed");
}

FloatType TypeOf(v1::DataType dtype) {
  const std::optional<FloatType> type = FromWire(dtype);
  Expect(type.has_value());
  return *type;
}

// Calls `visit(index in the whole, values, count)` for each interval of each row.
template <typename Visitor>
void ForEachInterval(const v1::Tensor& tensor, int64_t whole_rows, int64_t width, int64_t first_row,
                     Visitor visit) {
  const auto& pairs = tensor.part().intervals();
  const int64_t size = SizeOf(TypeOf(tensor.dtype()));
  Expect(tensor.shape_size() == 2 && pairs.size() % 2 == 0 && tensor.part().width() == width);
  Expect(tensor.shape(0) == 0 || (first_row >= 0 && tensor.shape(0) <= whole_rows - first_row));
  std::span data(tensor.data());
  for (int64_t row = first_row; row < first_row + tensor.shape(0); ++row) {
    for (int i = 0; i < pairs.size(); i += 2) {
      const int64_t count = pairs[i + 1];
      Expect(pairs[i] >= 0 && count >= 0 && pairs[i] + count <= width &&
             count * size <= std::ssize(data));
      visit(row * width + pairs[i], data.data(), count);
      data = data.subspan(count * size);
    }
  }
}

v1::Tensor JoinTensors(std::span<const v1::Tensor* const> parts, Activation activation) {
  const v1::Tensor& first = *parts.front();
  const int64_t width = first.part().width();
  Expect(first.shape_size() == 2 && first.shape(0) > 0 && first.shape(0) <= kMaxRows && width > 0 &&
         width <= kMaxFeatures);
  const int64_t rows = first.shape(0);
  std::vector<float> sums(rows * width);
  // Shards refuse to overflow, so a part that is not finite comes from an input that is not.
  std::vector<bool> poisoned(rows);
  for (const v1::Tensor* part : parts) {
    Expect(part->dtype() == v1::DATA_TYPE_F32);
    ForEachInterval(*part, rows, width, 0, [&](int64_t at, const char* values, int64_t count) {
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

v1::Result JoinResults(std::vector<v1::Result> parts, v1::Activation activation) {
  std::ranges::sort(parts, {}, [](const v1::Result& part) { return OriginOf(part).shard(); });
  std::vector<v1::Origin> origins(parts.size());
  std::ranges::transform(parts, origins.begin(), OriginOf);
  CheckOrigins(origins);

  v1::Result whole;
  std::vector<const v1::Tensor*> tensors(parts.size());
  if (parts.front().has_feed_forward()) {
    std::ranges::transform(parts, tensors.begin(),
                           [](const auto& part) { return &part.feed_forward().output(); });
    *whole.mutable_feed_forward()->mutable_output() = JoinTensors(tensors, Activation::kIdentity);
    *whole.mutable_feed_forward()->mutable_origin() = origins.front();
    return whole;
  }
  const auto function = static_cast<Activation>(std::max(activation - v1::ACTIVATION_IDENTITY, 0));
  for (int i = 0; i < parts.front().gemv().outputs_size(); ++i) {
    std::ranges::transform(parts, tensors.begin(), [&](const v1::Result& part) {
      Expect(i < part.gemv().outputs_size());
      return &part.gemv().outputs(i);
    });
    *whole.mutable_gemv()->add_outputs() = JoinTensors(tensors, function);
  }
  *whole.mutable_gemv()->mutable_origin() = origins.front();
  return whole;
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
      Expect(i < part.layers_size());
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
  Expect(rows.shape_size() == 2);
  const int64_t width = rows.has_part() ? rows.part().width() : rows.shape(1);
  Expect(std::min(width, message.total_rows()) > 0 &&
         std::max(width, message.total_rows()) <= kMaxFeatures);
  const int64_t bytes = message.total_rows() * width * SizeOf(type);

  const std::lock_guard lock(mutex_);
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
  ForEachInterval(rows, message.total_rows(), width, message.first_row() - first_row_,
                  [&](int64_t at, const char* values, int64_t count) {
                    std::copy_n(values, count * SizeOf(type), &data[at * SizeOf(type)]);
                  });
}

}  // namespace qlinear
