#include "client/cpp/transport/stream.h"

#include <utility>

#include "client/cpp/connection.h"

namespace qlinear {

Stream::Stream(const ClientOptions& options, const std::shared_ptr<grpc::Channel>& channel,
               const char* path, grpc::CompletionQueue& queue, Listener listener)
    : listener_(std::move(listener)) {
  PrepareContext(context_, options, Time::max());
  context_.set_initial_metadata_corked(true);
  stream_ = grpc::GenericStub(channel).PrepareCall(&context_, path, &queue);
  stream_->StartCall(nullptr);  // Corked, it has no completion of its own.
}

void Stream::Listen() {
  if (!std::exchange(listening_, true))
    stream_->Read(&incoming_, read_tag_.Arm(shared_from_this()));
}

void Stream::Flush() {
  if (writing_ || broken_ || outbox_.empty()) return;
  writing_ = true;
  stream_->Write(outbox_.Take(/*join=*/true).first, write_tag_.Arm(shared_from_this()));
}

void Stream::OnWritten(bool ok) {
  writing_ = false;
  broken_ |= !ok;  // The read fails too, and finds out why.
  Flush();
}

void Stream::OnRead(bool ok) {
  if (!ok) {
    broken_ = true;
    stream_->Finish(&status_, finish_tag_.Arm(shared_from_this()));
    return;
  }
  listening_ = false;
  listener_.on_message(incoming_);
}

void Stream::OnFinished() const {
  listener_.on_end(status_.ok() ? absl::UnavailableError("the server closed the stream")
                                : OutcomeOf(status_));
}

}  // namespace qlinear
