#include "client/cpp/transport/shared_carrier.h"

namespace qlinear {

SharedCarrier::SharedCarrier(Depot& depot, const std::shared_ptr<grpc::Channel>& channel)
    : depot_(depot),
      stream_(std::make_shared<Stream>(
          depot.options, channel, kAttachPath, depot.queue,
          Stream::Listener{std::bind_front(&SharedCarrier::OnMessage, this),
                           std::bind_front(&SharedCarrier::OnEnd, this)})) {
  v1::AttachRequest request;
  request.set_layout(shm::kLayout);
  Write(request);
}

bool SharedCarrier::Send(uint64_t id, const Part& part) {
  using enum shm::Rings::Outcome;
  const auto outcome = rings_ ? rings_->Send(id, part) : kNoRoom;
  if (outcome == kSentToSleeper) Write({});
  return outcome != kNoRoom;
}

void SharedCarrier::Withdraw(uint64_t id) {
  if (rings_) rings_->Withdraw(id);
}

void SharedCarrier::OnMessage(grpc::ByteBuffer& message) {
  if (rings_) return;  // It has woken this client, which is all that it is for.
  failure_.Update(Catch([&] {
    if (claim_) return void(rings_.emplace(std::exchange(claim_, std::nullopt)->Collect()));
    v1::AttachResponse invitation;
    ExpectWellFormed(Decode(message, invitation));
    claim_.emplace(invitation);
    Write({});
  }));
  if (!failure_.ok()) Close();
}

void SharedCarrier::OnEnd(const absl::Status& status) {
  end_ = failure_.ok() ? status : failure_;
  if (!rings_) return;
  rings_->Receive(depot_.arrivals);
  rings_->FailAll(*end_, depot_.arrivals);
}

void SharedCarrier::Write(const v1::AttachRequest& message) {
  stream_->Add({Encode(message)});
  stream_->Flush();
}

}  // namespace qlinear
