#include "server/transport/grpc/rpc.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <grpc/grpc_security_constants.h>

#include <utility>

#include "server/transport/event_loop.h"

namespace qlinear {
namespace {

// Room for the largest call beside a full pipeline.
constexpr int64_t kMaxBytesPerRpc = 640 * kMiB;
// For the methods that need no token.
constexpr size_t kMaxPublicRequestBytes = 4 * kKiB;

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): it holds each RPC, so shared_from_this cannot fail.
Rpc::Cork::~Cork() {
  current_ = nullptr;
  for (const std::shared_ptr<Rpc>& rpc : waiting_) {
    const Lock lock(rpc->mutex_);
    rpc->Flush();
  }
}

void Rpc::Accept(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue,
                 std::function<void(Rpc&, bool)> on_arrival) {
  arrival_tag_.emplace([this, on_arrival = std::move(on_arrival)](bool ok) {
    if (!ok) done_tag_.Disarm();
    arrived_ = Clock::now();
    if (ok) IdentifyCaller();
    on_arrival(*this, ok);
  });
  call_.AsyncNotifyWhenDone(done_tag_.Arm(shared_from_this()));
  service.RequestCall(&call_, &stream_, &queue, &queue, arrival_tag_->Arm(shared_from_this()));
}

std::string_view Rpc::Header(const char* name) const {
  const auto header = call_.client_metadata().find(name);
  if (header == call_.client_metadata().end()) return {};
  return {header->second.data(), header->second.size()};
}

void Rpc::IdentifyCaller() {
  const std::string uri = call_.peer();
  peer_ = absl::StrReplaceAll(std::string_view(uri).substr(uri.find(':') + 1),
                              {{"%5B", "["}, {"%5D", "]"}, {"%25", "%"}});
  joins_shards_ = call_.client_metadata().contains(kJoinsShardsHeader);
  caller_.authorization = Header("authorization");
  if (!server_.access.checks_certificates()) return;
  const auto property = [&](const char* name) -> std::string_view {
    const auto values = call_.auth_context()->FindPropertyValues(name);
    return values.empty() ? "" : std::string_view(values.front().data(), values.front().size());
  };
  caller_.certificate = property(GRPC_X509_PEM_CERT_PROPERTY_NAME);
  caller_.chain = property(GRPC_X509_PEM_CERT_CHAIN_PROPERTY_NAME);
}

void Rpc::Start(const Method& method, Role role) {
  method_ = &method;
  Access::Demand(method.role, role, caller_);
  if (method.role != Role::kAnyone) ThrowIfError(server_.Readiness());
  account_ = server_.accounts.Of(peer_);
  budget_.emplace("the stream", kMaxBytesPerRpc, &account_->budget);
  handler_ = method.new_handler(*this);
}

uint64_t Rpc::fingerprint() const {
  const std::string_view text = Header(kFingerprintHeader);
  uint64_t value = 0;
  if (text.empty() || absl::SimpleAtoi(text, &value)) return value;
  Fail(Code::kInvalidArgument, "expected a decimal {}, found {}", kFingerprintHeader, Quoted(text));
}

void Rpc::Attempt(absl::FunctionRef<void()> work) {
  if (absl::Status status = Catch(work); !status.ok()) Finish(std::move(status));
}

void Rpc::Offload(std::function<void()> work) {
  server_.porter.Post([self = shared_from_this(), work = std::move(work)] { self->Attempt(work); });
}

void Rpc::Read() {
  const Lock lock(mutex_);
  if (!status_) stream_.Read(&incoming_, read_tag_.Arm(shared_from_this()));
}

void Rpc::OnRead(bool ok) {
  grpc::ByteBuffer message;
  message.Swap(&incoming_);
  EventLoop::NoteMessage(message.Length());
  has_request_ = true;
  Attempt([&] {
    if (method_->role == Role::kAnyone && message.Length() > kMaxPublicRequestBytes) {
      Fail(Code::kResourceExhausted, "the limit is {} bytes for this request",
           kMaxPublicRequestBytes);
    }
    ok ? handler_->OnMessage(message) : handler_->OnInputEnd();
  });
}

void Rpc::Write(Encoded message, Budget::Charge charge, bool more_may_follow) {
  const Lock lock(mutex_);
  const bool is_first = outbox_.empty();
  Enqueue(std::move(message), std::move(charge));
  if (!more_may_follow || Cork::current_ == nullptr) return Flush();
  if (is_first) Cork::current_->waiting_.push_back(shared_from_this());
}

void Rpc::AddTrailer(const std::string& key, const std::string& value) {
  const Lock lock(mutex_);
  if (!status_) call_.AddTrailingMetadata(key, value);
}

void Rpc::Finish(absl::Status status, CallReport report, Encoded last, Budget::Charge charge) {
  report.code = cancelled_ && !status.ok() ? Code::kCancelled : status.code();
  {
    const Lock lock(mutex_);
    if (status_) return;
    if (!last.empty()) Enqueue(std::move(last), std::move(charge));
    status_ = std::move(status);
    Flush();
  }
  if (method_ == nullptr || method_->label.empty()) return;
  report.rpc = method_->label;
  if (!method_->is_pipeline) report.total = Clock::now() - arrived_;
  server_.metrics.Record(report);
}

void Rpc::Enqueue(Encoded message, Budget::Charge charge) {
  if (closed_ || status_) return;
  charges_.push_back(charge ? std::move(charge)
                            : budget_->Record(static_cast<int64_t>(SizeOf(message))));
  outbox_.Add(std::move(message));
  ++unsent_;
}

// Starts the next write, unless one is on its way.
void Rpc::Flush() {
  if (writing_since_ || closed_ || (outbox_.empty() && !status_)) return;
  writing_since_ = Clock::now();
  void* tag = write_tag_.Arm(shared_from_this());
  if (outbox_.empty()) {
    closed_ = true;
    stream_.Finish(ToWire(*status_), tag);
    return;
  }
  const auto [buffer, count] = outbox_.Take(/*join=*/method_->is_pipeline);
  EventLoop::NoteMessage(buffer.Length());
  in_write_ = count;
  closed_ = outbox_.empty() && status_;
  if (closed_) {
    stream_.WriteAndFinish(buffer, {}, ToWire(*status_), tag);
  } else {
    stream_.Write(buffer, tag);
  }
}

void Rpc::OnWritten(bool ok) {
  {
    const Lock lock(mutex_);
    writing_since_.reset();
    charges_.erase(charges_.begin(), charges_.begin() + std::exchange(in_write_, 0));
    if (!ok) {
      cancelled_ = closed_ = true;
      outbox_.Clear();
      charges_.clear();
    }
    unsent_ = charges_.size();
    Flush();
    if (status_) return;
  }
  Attempt([&] { handler_->OnWritten(); });
}

void Rpc::OnPhaseChange() {
  if (handler_ != nullptr) Attempt([&] { handler_->OnPhaseChange(); });
}

void Rpc::Review(Role role, Time stalled) {
  if (handler_ != nullptr && role < method_->role) {
    Attempt([&] { Access::Demand(method_->role, role, caller_); });
    handler_->OnRevoked();
  }
  const Lock lock(mutex_);
  if (writing_since_ && *writing_since_ < stalled) call_.TryCancel();
}

}  // namespace qlinear
