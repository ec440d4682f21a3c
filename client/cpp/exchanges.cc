#include "client/cpp/exchanges.h"

#include <absl/strings/numbers.h>

#include <utility>

#include "client/cpp/connection.h"

namespace qlinear {

void ComputeStream::Start(const Route& route, grpc::Slice request) {
  PrepareContext(context_, route.options, Time::max());
  context_.set_initial_metadata_corked(true);
  stream_ = route.stub.PrepareCall(&context_, kComputePath, &route.queue);
  stream_->StartCall(nullptr);  // Corked, it has no completion of its own.
  Add(std::move(request));
  Flush();
}

void ComputeStream::Listen() {
  if (!std::exchange(listening_, true))
    stream_->Read(&incoming_, read_tag_.Arm(shared_from_this()));
}

void ComputeStream::Flush() {
  if (writing_ || broken_ || outbox_.empty()) return;
  writing_ = true;
  stream_->Write(outbox_.Take(/*join=*/true).first, write_tag_.Arm(shared_from_this()));
}

void ComputeStream::OnWritten(bool ok) {
  writing_ = false;
  broken_ |= !ok;  // The read fails too, and finds out why.
  Flush();
}

void ComputeStream::OnRead(bool ok) {
  if (ok && !Decode(incoming_, response_)) Cancel();
  if (!ok) {
    broken_ = true;
    stream_->Finish(&status_, finish_tag_.Arm(shared_from_this()));
    return;
  }
  listening_ = false;
  for (v1::Result& result : *response_.mutable_results()) on_result_(result);
}

void ComputeStream::OnFinished() {
  on_end_(status_.ok() ? absl::UnavailableError("the server closed the stream")
                       : OutcomeOf(status_));
}

void UnaryExchange::Start(const Route& route, const grpc::Slice& request, Time deadline,
                          uint64_t fingerprint) {
  PrepareContext(context_, route.options, deadline, fingerprint);
  reader_ = route.stub.PrepareUnaryCall(&context_, is_gemv_ ? kGemvPath : kFeedForwardPath,
                                        grpc::ByteBuffer(&request, 1), &route.queue);
  reader_->StartCall();
  reader_->Finish(&reply_, &status_, finish_tag_.Arm(shared_from_this()));
}

void UnaryExchange::OnFinished() {
  v1::Result result;
  if (!status_.ok()) {
    SetStatus(result, OutcomeOf(status_));
    const auto& trailers = context_.GetServerTrailingMetadata();
    const auto hint = trailers.find(kMaxRowsTrailer);
    if (int64_t rows = 0; hint != trailers.end() &&
                          absl::SimpleAtoi({hint->second.data(), hint->second.size()}, &rows)) {
      result.set_max_rows(rows);
    }
  } else if (is_gemv_ ? !Decode(reply_, *result.mutable_gemv())
                      : !Decode(reply_, *result.mutable_feed_forward())) {
    SetStatus(result, absl::InternalError("the reply is malformed"));
  }
  on_result_(result);
}

}  // namespace qlinear
