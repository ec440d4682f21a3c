#include "client/cpp/transport/grpc_carriers.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/numbers.h>

#include "client/cpp/transport/stream.h"

namespace qlinear {
namespace {

// gRPC may hold it for longer than the call lasts, so one that is only lent is copied.
grpc::Slice SliceOfInput(const Part& part) {
  if (part.input_owner == nullptr) return {part.input.data(), part.input.size()};
  return SliceOf(part.input, part.input_owner);
}

// The part's request, up to its input's data. That follows as a second `input`, which protobuf
// merges into the first.
std::string RequestBeforeData(const Part& part) {
  const FieldStart data(v1::Tensor::kDataFieldNumber, part.input.size());
  const FieldStart input(kInputFieldNumber, data.size() + part.input.size());
  return std::string(part.request).append(input.text()).append(data.text());
}

class StreamCarrier final : public Carrier {
 public:
  StreamCarrier(Depot& depot, const std::shared_ptr<grpc::Channel>& channel)
      : depot_(depot),
        stream_(std::make_shared<Stream>(
            depot.options, channel, kComputePath, depot.queue,
            Stream::Listener{std::bind_front(&StreamCarrier::OnMessage, this),
                             std::bind_front(&StreamCarrier::OnEnd, this)})) {}

  // What waits here can no longer be dropped, and a full stream would not hear of withdrawals.
  bool Send(uint64_t id, const Part& part) override {
    if (stream_->outbox().fills_a_write() || open_.size() + 1 >= kMaxCallsPerStream) return false;
    const std::string request = RequestBeforeData(part);
    std::string call = part.Envelope(id).SerializeAsString();
    call.append(FieldStart(part.field_number(), request.size() + part.input.size()).text())
        .append(request);
    call.insert(
        0,
        FieldStart(v1::ComputeRequest::kCallsFieldNumber, call.size() + part.input.size()).text());
    stream_->Add({grpc::Slice(call), SliceOfInput(part)});
    open_.insert(id);
    return true;
  }

  void Withdraw(uint64_t id) override {
    if (!open_.contains(id)) return;
    v1::ComputeRequest message;
    message.add_cancelled_ids(id);
    stream_->Add({Encode(message)});
  }

  void Flush() override { stream_->Flush(); }
  void Listen() override { stream_->Listen(); }
  void Close() override { stream_->Cancel(); }
  bool awaits_event() const override { return !open_.empty(); }

 private:
  void OnMessage(grpc::ByteBuffer& message) {
    if (!Decode(message, response_)) return Close();
    for (v1::Result& result : *response_.mutable_results()) {
      const uint64_t id = result.id();
      open_.erase(id);
      depot_.arrivals.push_back({id, {std::move(result)}});
    }
  }

  void OnEnd(const absl::Status& status) {
    for (const uint64_t id : std::exchange(open_, {}))
      depot_.arrivals.push_back({id, Reply::Failure(status)});
    end_ = status;
  }

  Depot& depot_;
  std::shared_ptr<Stream> stream_;
  absl::flat_hash_set<uint64_t> open_;  // Withdrawn ones too, until the server has answered.
  v1::ComputeResponse response_;
};

class UnaryCarrier final : public Carrier {
 public:
  UnaryCarrier(Depot& depot, std::shared_ptr<grpc::Channel> channel)
      : depot_(depot), stub_(std::move(channel)) {}

  bool Send(uint64_t id, const Part& part) override {
    const auto rpc = open_[id] = std::make_shared<Exchange>();
    PrepareContext(rpc->context, depot_.options, part.limit.deadline, part.fingerprint);
    const std::array request{grpc::Slice(RequestBeforeData(part)), SliceOfInput(part)};
    rpc->reader =
        stub_.PrepareUnaryCall(&rpc->context, part.is_gemv ? kGemvPath : kFeedForwardPath,
                               grpc::ByteBuffer(request.data(), request.size()), &depot_.queue);
    rpc->reader->StartCall();
    rpc->tag.emplace([this, id, is_gemv = part.is_gemv](bool) { OnFinished(id, is_gemv); });
    rpc->reader->Finish(&rpc->reply, &rpc->status, rpc->tag->Arm(rpc));
    return true;
  }

  void Withdraw(uint64_t id) override {
    if (const auto found = open_.find(id); found != open_.end()) found->second->context.TryCancel();
  }

  // Its calls have been withdrawn.
  void Close() override {
    if (open_.empty()) end_ = absl::CancelledError("the client has closed");
  }

  bool awaits_event() const override { return !open_.empty(); }

 private:
  struct Exchange {
    grpc::ClientContext context;
    std::unique_ptr<grpc::GenericClientAsyncResponseReader> reader;
    grpc::ByteBuffer reply;
    grpc::Status status;
    std::optional<Tag> tag;
  };

  void OnFinished(uint64_t id, bool is_gemv) {
    Exchange& rpc = *open_.at(id);
    v1::Result& result = depot_.arrivals.emplace_back(Arrival{id}).reply.result;
    if (!rpc.status.ok()) {
      SetStatus(result, OutcomeOf(rpc.status));
      const auto& trailers = rpc.context.GetServerTrailingMetadata();
      const auto hint = trailers.find(kMaxRowsTrailer);
      if (int64_t rows = 0; hint != trailers.end() &&
                            absl::SimpleAtoi({hint->second.data(), hint->second.size()}, &rows)) {
        result.set_max_rows(rows);
      }
    } else if (is_gemv ? !Decode(rpc.reply, *result.mutable_gemv())
                       : !Decode(rpc.reply, *result.mutable_feed_forward())) {
      SetStatus(result, absl::InternalError("the reply is malformed"));
    }
    open_.erase(id);
  }

  Depot& depot_;
  grpc::GenericStub stub_;
  absl::flat_hash_map<uint64_t, std::shared_ptr<Exchange>> open_;
};

}  // namespace

std::unique_ptr<Carrier> NewGrpcCarrier(Depot& depot, std::shared_ptr<grpc::Channel> channel) {
  if (depot.options.unary) return std::make_unique<UnaryCarrier>(depot, std::move(channel));
  return std::make_unique<StreamCarrier>(depot, channel);
}

}  // namespace qlinear
