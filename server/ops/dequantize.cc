#include "server/ops/dequantize.h"

#include <algorithm>

#include "server/ops/describe.h"
#include "server/ops/operands.h"

namespace qlinear {

Dequantization::Dequantization(const v1::DequantizeRequest& request, ModelHandle model)
    : model_(std::move(model)),
      layer_(model_->GetLayer(request.layer())),
      type_(ReadOutputType(request.dtype(), FloatType::kF32)),
      row_bytes_(int64_t{layer_.held_columns()} * SizeOf(type_)) {
  const int rows = layer_.out_features();
  Require(request.first_row() >= 0 && request.first_row() < rows,
          "expected a first_row from 0 to {}, found {}", rows - 1, request.first_row());
  const auto first = static_cast<int>(request.first_row());
  Require(request.row_count() >= 0 && request.row_count() <= rows - first,
          "expected a row_count from 0 to {}, found {}", rows - first, request.row_count());
  total_rows_ = request.row_count() == 0 ? rows - first : static_cast<int>(request.row_count());

  int held = 0;
  for (const Interval& interval : layer_.slice.rows) {
    const int begin = std::max(interval.first, first);
    const int end = std::min(interval.first + interval.count, first + total_rows_);
    if (begin < end) left_.push_back({begin, held + begin - interval.first, end - begin});
    held += interval.count;
  }
}

Dequantization::Rows Dequantization::NextPart() const {
  // One row alone can be larger, but stays under the 4 MiB that clients accept by default.
  constexpr int64_t kMessageBytes = kMiB;
  const Rows& next = left_.front();
  auto count = static_cast<int>(std::max<int64_t>(kMessageBytes / row_bytes_, 1));
  if (count > kPanelRows) count -= count % kPanelRows;
  return {next.first, next.first_held, std::min(count, next.count)};
}

v1::DequantizeResponse Dequantization::Describe(Rows rows) const {
  v1::DequantizeResponse response;
  response.set_first_row(rows.first);
  response.set_total_rows(total_rows_);
  DescribeOrigin(*model_, *response.mutable_origin());
  qlinear::Describe(*response.mutable_rows(), type_, rows.count, layer_.held_columns());
  if (model_->shard().count > 1)
    DescribePart(layer_.in_features(), layer_.slice.columns, type_, *response.mutable_rows());
  return response;
}

void Dequantization::DecodeNext(Engine& engine, v1::DequantizeResponse& response,
                                std::function<void(absl::Status)> done) {
  const Rows rows = NextPart();
  Rows& rest = left_.front();
  rest = {rest.first + rows.count, rest.first_held + rows.count, rest.count - rows.count};
  if (rest.count == 0) left_.pop_front();

  const auto decoded = std::make_shared<uint8_t*>();
  const auto launch = [=, this](Lane& lane) {
    *decoded = lane.shared().Take(BytesOf(rows));
    lane.Dequantize(*layer_.weights, rows.first_held, rows.count, type_, *decoded);
  };
  const auto collect = [=, this, &response] {
    if (!AllFinite(type_, *decoded, BytesOf(rows) / SizeOf(type_))) {
      Fail(Code::kOutOfRange, "a weight of {} is too large for {}", Quoted(layer_.name),
           NameOf(type_));
    }
    response.mutable_rows()->set_data(*decoded, BytesOf(rows));
  };
  engine.RunInBulk(launch, [collect, done = std::move(done)](const absl::Status& status) {
    done(status.ok() ? Catch(collect) : status);
  });
}

}  // namespace qlinear
