#include "client/cpp/route.h"

#include <algorithm>

#include "client/cpp/transport/grpc_carriers.h"

namespace qlinear {

void Route::Send(uint64_t id, const Part& part, Traffic traffic) {
  auto& waiting = lines_[static_cast<size_t>(traffic)].waiting;
  if (!waiting.empty() || !TrySend(id, part, traffic)) waiting.emplace(id, part);
}

bool Route::TrySend(uint64_t id, const Part& part, Traffic traffic) {
  const ClientOptions& options = depot_.options;
  const bool would_share =
      options.transport == Transport::kAuto && !options.unary && !cannot_share_;
  return would_share || insists_on_sharing() ? TrySharedMemory(id, part, traffic)
                                             : TryGrpc(id, part, traffic);
}

bool Route::TrySharedMemory(uint64_t id, const Part& part, Traffic traffic) {
  if (shared_ == nullptr)
    shared_ = std::make_unique<SharedCarrier>(depot_, link_->channel(Traffic::kDecode));
  if (rings() == nullptr) return false;

  const int64_t max_rows = shm::Rings::MaxRows(part);
  if (max_rows >= std::max<int64_t>(part.rows, 1)) {
    // With no call open, the memory is full of buffers that the caller keeps.
    return shared_->Send(id, part) ||
           (rings()->is_idle() && !insists_on_sharing() && TryGrpc(id, part, traffic));
  }
  if (max_rows == 0 && !insists_on_sharing()) return TryGrpc(id, part, traffic);
  Reply refusal =
      Reply::Failure(absl::ResourceExhaustedError("a row is too large for shared memory"));
  refusal.result.set_max_rows(max_rows);
  depot_.arrivals.push_back({id, std::move(refusal)});
  return true;
}

bool Route::TryGrpc(uint64_t id, const Part& part, Traffic traffic) {
  std::unique_ptr<Carrier>& grpc = lines_[static_cast<size_t>(traffic)].grpc;
  if (grpc == nullptr) grpc = NewGrpcCarrier(depot_, link_->channel(traffic));
  return grpc->Send(id, part);
}

void Route::Withdraw(uint64_t id) {
  for (Line& line : lines_) {
    if (line.waiting.erase(id) > 0) return;
  }
  for (Carrier* carrier : Carriers()) carrier->Withdraw(id);
}

void Route::Flush() {
  for (Carrier* carrier : Carriers()) carrier->Flush();
}

void Route::Advance() {
  for (const Traffic traffic : {Traffic::kDecode, Traffic::kBulk}) {
    auto& waiting = lines_[static_cast<size_t>(traffic)].waiting;
    while (!waiting.empty() && TrySend(waiting.begin()->first, waiting.begin()->second, traffic))
      waiting.erase(waiting.begin());
  }
  Flush();
  for (Carrier* carrier : Carriers()) carrier->Listen();
}

void Route::Collect() {
  if (rings() != nullptr) rings()->Receive(depot_.arrivals);
  for (Line& line : lines_) {
    if (line.grpc == nullptr || !line.grpc->end()) continue;
    FailWaiting(line, *line.grpc->end());
    line.grpc.reset();
    cannot_share_ = false;
  }
  if (shared_ == nullptr || !shared_->end()) return;
  // If the server is there, gRPC will do, or say what else is wrong.
  const absl::Status& why = *shared_->end();
  cannot_share_ = rings() == nullptr && !absl::IsUnavailable(why) && !insists_on_sharing();
  for (Line& line : lines_) {
    if (!cannot_share_) FailWaiting(line, why);
  }
  shared_.reset();
}

void Route::FailWaiting(Line& line, const absl::Status& why) {
  for (const auto& [id, part] : std::exchange(line.waiting, {}))
    depot_.arrivals.push_back({id, Reply::Failure(why)});
}

bool Route::awaits_event() const { return std::ranges::any_of(Carriers(), &Carrier::awaits_event); }

bool Route::Close() {
  const auto carriers = Carriers();
  for (Carrier* carrier : carriers) carrier->Close();
  return carriers.empty();
}

absl::InlinedVector<Carrier*, 3> Route::Carriers() const {
  absl::InlinedVector<Carrier*, 3> carriers;
  if (shared_ != nullptr) carriers.push_back(shared_.get());
  for (const Line& line : lines_) {
    if (line.grpc != nullptr) carriers.push_back(line.grpc.get());
  }
  return carriers;
}

}  // namespace qlinear
