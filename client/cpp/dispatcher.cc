#include "client/cpp/dispatcher.h"

#include <algorithm>
#include <utility>

#include "base/decode_size.h"
#include "base/machine.h"
#include "base/memory.h"

namespace qlinear {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTimerResolution = 1ms;
// A client is taken to make one call at a time once so many have not overlapped.
constexpr int64_t kAloneAfter = 100;
// A replica that has let a call expire without a word is then tried again.
constexpr Duration kAvoidSilentFor = 5s;

int64_t PerRow(const Part& part, int64_t bytes) {
  return CeilDiv(bytes, std::max<int64_t>(part.rows, 1));
}

}  // namespace

// What a step waits for, without the lock.
struct Dispatcher::Watch {
  // Returns the tag that has completed, if any.
  std::optional<std::pair<void*, bool>> Wait(grpc::CompletionQueue& queue, Time now) const {
    if (yields) std::this_thread::yield();
    if (!polls_queue && !sleeps) {
      while (std::ranges::none_of(rings, &shm::Rings::HasReply) && Clock::now() < now + 5us) {
      }
      return std::nullopt;
    }
    std::pair<void*, bool> event;
    const gpr_timespec until = sleeps ? ToWire(now + kTimerResolution) : Immediately();
    const auto outcome = queue.AsyncNext(&event.first, &event.second, until);
    return outcome == grpc::CompletionQueue::GOT_EVENT ? std::optional(event) : std::nullopt;
  }

  absl::InlinedVector<shm::Rings*, 4> rings;
  bool polls_queue = false;  // That takes a system call, which replies in shared memory do without.
  bool yields = false;
  bool sleeps = false;
};

Dispatcher::Dispatcher(const ClientOptions& options)
    : spin_(UsableCores() > 1 ? 500us : 0us), depot_{options} {}

Dispatcher::~Dispatcher() {
  Pump::Event closed;
  {
    const Lock lock(mutex_);
    on_closed_ = &closed;
    next_timer_check_ = {};
  }
  pump_.Wait(closed);
  pump_.Stop();
  // A stream's last write can complete after the stream has.
  depot_.queue.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; depot_.queue.Next(&tag, &ok);) Tag::Complete(tag, ok);
}

Buffer Dispatcher::NewBuffer(size_t bytes) {
  {
    const Lock lock(mutex_);
    shm::Rings* rings = routes_.size() == 1 ? routes_.begin()->second.rings() : nullptr;
    if (auto shared = rings != nullptr ? rings->NewBuffer(bytes) : std::nullopt) return *shared;
  }
  const std::shared_ptr memory = std::make_shared_for_overwrite<uint8_t[]>(bytes);
  AskForHugePages(memory.get(), bytes);
  return {memory, {memory.get(), bytes}};
}

bool Dispatcher::IsShared(std::span<const uint8_t> bytes) {
  const Lock lock(mutex_);
  return std::ranges::any_of(routes_, [&](const auto& entry) {
    return entry.second.rings() != nullptr && entry.second.rings()->Holds(bytes);
  });
}

std::optional<int64_t> Dispatcher::MaxSharedRows(Part part) {
  const Lock lock(mutex_);
  GuessReplyWidth(part);
  const bool shares = std::ranges::any_of(
      routes_, [](const auto& entry) { return entry.second.rings() != nullptr; });
  if (!shares) return std::nullopt;
  return std::max<int64_t>(shm::Rings::MaxRows(part), 1);
}

void Dispatcher::Send(Replicas& replicas, Part part, ReplyHandler done) {
  const Lock lock(mutex_);
  calls_since_overlap_ = calls_.empty() ? calls_since_overlap_ + 1 : 0;
  part.alone &= calls_since_overlap_ > kAloneAfter;
  const uint64_t id = next_id_++;
  OpenCall& call =
      calls_[id] = {.part = std::move(part), .done = std::move(done), .replicas = &replicas};
  if (on_closed_ != nullptr) return;  // The timers end it.
  Dispatch(id, call);
  // The callbacks that are due may add calls of their own.
  if (ended_.empty()) call.route->Flush();
}

void Dispatcher::Dispatch(uint64_t id, OpenCall& call) {
  Part& part = call.part;
  GuessReplyWidth(part);
  const bool is_decode = IsDecodeSize(part.rows, std::ssize(part.input) + part.reply_bytes());
  call.traffic = is_decode ? Traffic::kDecode : Traffic::kBulk;
  if (call.route == nullptr) {
    const std::shared_ptr<Link> link = call.replicas->Pick(call.traffic, part.fingerprint);
    call.route = &routes_.try_emplace(link.get(), depot_, link).first->second;
    ++call.route->open_calls;
  }
  call.route->Send(id, part, call.traffic);
  last_activity_ = call.sent = Clock::now();
}

void Dispatcher::Await(std::function<bool()> ready, const Limit& limit, ReplyHandler done) {
  const Lock lock(mutex_);
  calls_[next_id_++] = {
      .part = {.limit = limit}, .done = std::move(done), .ready = std::move(ready)};
}

void Dispatcher::Refuse(const absl::Status& why, ReplyHandler done) {
  const Lock lock(mutex_);
  ended_.push_back({std::move(done), Reply::Failure(why)});
}

void Dispatcher::GuessReplyWidth(Part& part) {
  const auto known = reply_widths_.find(part.kind);
  part.reply_bytes_per_row =
      known != reply_widths_.end() ? known->second : PerRow(part, std::ssize(part.input));
}

void Dispatcher::NoteReplyWidth(const Part& part, int64_t reply_bytes) {
  constexpr size_t kMostKinds = 65536;
  if (reply_bytes <= part.reply_bytes()) return;
  if (reply_widths_.size() == kMostKinds) reply_widths_.clear();
  reply_widths_[part.kind] = PerRow(part, reply_bytes);
}

void Dispatcher::OnArrival(Arrival& arrival, Time now) {
  const auto found = calls_.find(arrival.id);
  if (found == calls_.end()) return;  // It has reached its limit.
  OpenCall& call = found->second;
  Reply& reply = arrival.reply;
  if (arrival.reply_bytes_needed > 0) {
    NoteReplyWidth(call.part, arrival.reply_bytes_needed);
    return Dispatch(arrival.id, call);
  }
  if (reply.ok()) {
    int64_t bytes = 0;
    for (const Reply::Output& output : reply.Outputs()) bytes += std::ssize(output.data);
    NoteReplyWidth(call.part, bytes);
    call.route->last_heard = now;
    call.route->link().silent_until.store({}, std::memory_order_relaxed);
  } else {
    reply.has_alternative = call.replicas->NoteFailure(call.route->link(), reply.code(),
                                                       call.traffic, call.part.fingerprint);
  }
  End(found, std::move(reply), now);
}

void Dispatcher::End(Calls::iterator call, Reply reply, Time now) {
  if (Route* route = call->second.route) {
    --route->open_calls;
    if (reply.code() == Code::kDeadlineExceeded && route->last_heard < call->second.sent)
      route->link().silent_until = now + kAvoidSilentFor;
  }
  ended_.push_back({std::move(call->second.done), std::move(reply)});
  calls_.erase(call);
}

void Dispatcher::CheckTimers(Time now) {
  next_timer_check_ = now + kTimerResolution;
  const bool is_closing = on_closed_ != nullptr;
  // Erasing leaves this map's other iterators valid.
  for (auto next = calls_.begin(); next != calls_.end();) {
    const auto found = next++;
    const auto& [id, call] = *found;
    const absl::Status status =
        is_closing ? absl::CancelledError("the call was cancelled") : call.part.limit.Check(now);
    if (!status.ok() && call.route != nullptr) call.route->Withdraw(id);
    if (!status.ok() || (call.ready && call.ready())) End(found, Reply::Failure(status), now);
  }
  std::erase_if(routes_, [&](auto& entry) {
    Route& route = entry.second;
    return (is_closing || route.is_unlisted()) && route.open_calls == 0 && route.Close();
  });
}

Dispatcher::Watch Dispatcher::Advance(Time now) {
  Watch watch{.polls_queue = now >= next_timer_check_};
  for (auto& [link, route] : routes_) {
    route.Advance();
    watch.polls_queue |= route.awaits_event();
    if (route.rings() != nullptr) watch.rings.push_back(route.rings());
  }
  const Duration quiet = now - last_activity_;
  // The server may need this very core.
  watch.yields = quiet > 100us && quiet < spin_;
  watch.sleeps = quiet >= spin_ && depot_.arrivals.empty() && ended_.empty() &&
                 std::ranges::all_of(watch.rings, &shm::Rings::MaySleep);
  return watch;
}

void Dispatcher::Step() {
  Lock lock(mutex_);
  const Time began = Clock::now();
  const Watch watch = Advance(began);
  lock.Release();
  const auto event = watch.Wait(depot_.queue, began);

  lock.Take();
  if (event) Tag::Complete(event->first, event->second);
  for (auto& [link, route] : routes_) route.Collect();
  const Time now = Clock::now();
  if (event || !depot_.arrivals.empty()) last_activity_ = now;
  // NOLINTNEXTLINE(modernize-loop-convert): a call that is sent again may add to them.
  for (size_t i = 0; i < depot_.arrivals.size(); ++i) {
    Arrival arrival = std::move(depot_.arrivals[i]);
    OnArrival(arrival, now);
  }
  depot_.arrivals.clear();
  if (began >= next_timer_check_ || on_closed_ != nullptr) CheckTimers(now);

  ++running_callbacks_;
  while (!ended_.empty()) {
    {
      Ended ended = std::move(ended_.front());
      ended_.pop_front();
      lock.Release();
      ended.done(ended.reply);
    }  // Its captures' destructors may make calls too.
    lock.Take();
  }
  if (--running_callbacks_ == 0 && on_closed_ != nullptr && calls_.empty() && routes_.empty())
    pump_.Set(*std::exchange(on_closed_, nullptr));
}

}  // namespace qlinear
