#include "client/cpp/dispatcher.h"

#include <utility>
#include <vector>

#include "base/error.h"
#include "base/machine.h"
#include "client/cpp/split.h"

namespace qlinear {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTimerResolution = 1ms;
// A client is taken to make one call at a time once so many have not overlapped.
constexpr int64_t kAloneAfter = 100;

absl::Status CheckSize(const v1::Call& call) {
  constexpr int64_t kFraming = 64;
  const auto bytes = static_cast<int64_t>(call.ByteSizeLong()) + kFraming;
  const int64_t beside = bytes - std::ssize(InputOf(call).data());
  if (bytes <= kMaxRequestBytes && beside <= kMaxBytesBesideTensors) return absl::OkStatus();
  return absl::ResourceExhaustedError(fmt::format(
      "a call may have {} MiB, of which {} beside its input's data, but this has {} bytes and {}",
      kMaxRequestBytes / kMiB, kMaxBytesBesideTensors / kMiB, bytes, beside));
}

}  // namespace

Dispatcher::Dispatcher(const ClientOptions& options)
    : options_(options), spin_(UsableCores() > 1 ? 500us : 0us) {}

Dispatcher::~Dispatcher() {
  Pump::Event closed;
  {
    const std::lock_guard lock(mutex_);
    on_closed_ = &closed;
    next_timer_check_ = {};
    for (const auto& link : streaming_) link->stream->Cancel();
  }
  pump_.Wait(closed);
  pump_.Stop();
  // A stream's last write can complete after the stream has.
  queue_.Shutdown();
  void* tag = nullptr;
  for (bool ok = false; queue_.Next(&tag, &ok);) Tag::Complete(tag, ok);
}

void Dispatcher::Start(v1::Call& call, const Plan& plan, ResultHandler done) {
  // The server would end the whole stream.
  if (const absl::Status status = CheckSize(call); !status.ok())
    return Refuse(status, std::move(done));
  const Time now = Clock::now();
  last_activity_ = now;
  const uint64_t id = next_id_++;
  OpenCall open{.is_gemv = call.has_gemv(),
                .fingerprint = call.fingerprint(),
                .plan = plan,
                .done = std::move(done)};
  if (options_.unary) {
    open.request = open.is_gemv ? Encode(call.gemv()) : Encode(call.feed_forward());
  } else {
    call.set_id(id);
    if (calls_since_overlap_++ < kAloneAfter) call.clear_alone();
    call.set_timeout_us(std::max<int64_t>((plan.limit.deadline - now) / 1us, 1));
    v1::ComputeRequest request;
    request.mutable_calls()->UnsafeArenaAddAllocated(&call);
    open.request = Encode(request);
    std::ignore = request.mutable_calls()->UnsafeArenaReleaseLast();
  }
  const std::lock_guard lock(mutex_);
  OpenCall& added = calls_.emplace(id, std::move(open)).first->second;
  if (calls_.size() > 1) calls_since_overlap_ = 0;
  Send(id, added);
}

void Dispatcher::Await(std::function<bool()> ready, const Limit& limit, absl::Status last_failure,
                       ResultHandler done) {
  const std::lock_guard lock(mutex_);
  calls_.emplace(next_id_++, OpenCall{.ready = std::move(ready),
                                      .plan = {.limit = limit},
                                      .done = std::move(done),
                                      .last_failure = std::move(last_failure)});
}

void Dispatcher::Refuse(const absl::Status& why, ResultHandler done) {
  const std::lock_guard lock(mutex_);
  SetStatus(ended_.emplace_back(std::move(done)).result, why);
}

void Dispatcher::Send(uint64_t id, OpenCall& call) {
  if (on_closed_ != nullptr) return;  // The timers end it.
  call.link = call.plan.replicas->Pick(call.plan.traffic, call.fingerprint);
  Link& link = *call.link;
  if (link.stream != nullptr) {
    link.stream->Add(call.request);
    // The callbacks that are due may add calls of their own.
    if (ended_.empty()) link.stream->Flush();
    return;
  }

  ++exchanges_;
  const Route route{options_, link.stub, queue_};
  if (options_.unary) {
    const auto exchange =
        std::make_shared<UnaryExchange>(call.is_gemv, [this, id](v1::Result& result) {
          --exchanges_;
          OnResult(id, result);
        });
    call.unary = exchange;
    exchange->Start(route, call.request, call.plan.limit.deadline, call.fingerprint);
    return;
  }
  link.stream = std::make_shared<ComputeStream>(
      [this](v1::Result& result) { OnResult(result.id(), result); },
      [this, &link](const absl::Status& status) { OnStreamEnd(link, status); });
  streaming_.push_back(call.link);
  link.stream->Start(route, call.request);
}

void Dispatcher::OnResult(uint64_t id, v1::Result& result) {
  const auto found = calls_.find(id);
  if (found == calls_.end()) return;  // Its deadline has passed.
  OpenCall& call = found->second;
  if (result.code() == grpc::StatusCode::UNAVAILABLE && call.link != nullptr) {
    const bool has_other = call.plan.replicas->Blame(*call.link, call.plan.traffic);
    if (has_other || options_.retry) {
      call.link.reset();
      call.last_failure = absl::UnavailableError(result.message());
      call.retry_at = Clock::now() + (has_other ? Duration() : call.backoff.Next());
      return;
    }
  }
  if (result.code() == grpc::StatusCode::ABORTED && call.link != nullptr && call.fingerprint != 0 &&
      call.plan.replicas->NoteLack(*call.link, call.plan.traffic, call.fingerprint)) {
    call.link.reset();
    return;
  }
  ended_.push_back({std::move(call.done), std::move(result)});
  calls_.erase(found);
}

void Dispatcher::EndCall(uint64_t id, const absl::Status& status) {
  v1::Result result;
  SetStatus(result, status);
  OnResult(id, result);
}

void Dispatcher::OnStreamEnd(Link& link, const absl::Status& status) {
  --exchanges_;
  link.stream.reset();
  // Erasing leaves this map's other iterators valid.
  for (auto next = calls_.begin(); next != calls_.end() && on_closed_ == nullptr;) {
    const auto& [id, call] = *next++;
    if (call.link.get() == &link) EndCall(id, status);
  }
  std::erase_if(streaming_, [&](const auto& other) { return other.get() == &link; });
}

void Dispatcher::CheckTimers(Time now) {
  next_timer_check_ = now + kTimerResolution;
  for (auto next = calls_.begin(); next != calls_.end();) {
    auto& [id, call] = *next++;
    if (on_closed_ != nullptr || call.plan.limit.stop.stop_requested()) {
      if (const auto exchange = call.unary.lock()) exchange->Cancel();
      EndCall(id, absl::CancelledError("the call was cancelled"));
    } else if (now >= call.plan.limit.deadline) {
      EndCall(id, DeadlinePassed(call.last_failure));
    } else if (call.ready) {
      if (call.ready()) EndCall(id, absl::OkStatus());
    } else if (call.link == nullptr && now >= call.retry_at) {
      Send(id, call);
    }
  }
  // Those that DNS no longer lists, once their last call has ended.
  for (const auto& link : streaming_) {
    if (link.use_count() == 1) link->stream->Cancel();
  }
}

void Dispatcher::Step() {
  std::unique_lock lock(mutex_);
  for (const auto& link : streaming_) {
    link->stream->Flush();
    link->stream->Listen();
  }
  lock.unlock();

  const Time now = Clock::now();
  const Duration quiet = now - last_activity_.load();
  // The server may need this very core.
  if (quiet > 100us && quiet < spin_) std::this_thread::yield();
  void* tag = nullptr;
  bool ok = false;
  const bool got_event =
      queue_.AsyncNext(&tag, &ok, quiet < spin_ ? Immediately() : ToWire(now + kTimerResolution)) ==
      grpc::CompletionQueue::GOT_EVENT;

  lock.lock();
  if (got_event) {
    last_activity_ = Clock::now();
    Tag::Complete(tag, ok);
  }
  if (now >= next_timer_check_) CheckTimers(now);
  RunCallbacks(lock);
  if (on_closed_ != nullptr && calls_.empty() && exchanges_ == 0 && running_callbacks_ == 0) {
    pump_.Set(*std::exchange(on_closed_, nullptr));
  }
}

void Dispatcher::RunCallbacks(std::unique_lock<std::mutex>& lock) {
  ++running_callbacks_;
  while (!ended_.empty()) {
    {
      Ended ended = std::move(ended_.front());
      ended_.pop_front();
      lock.unlock();
      ended.done(ended.result);
    }  // Its captures' destructors may make calls too.
    lock.lock();
  }
  --running_callbacks_;
}

}  // namespace qlinear
