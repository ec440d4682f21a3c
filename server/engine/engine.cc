#include "server/engine/engine.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <thread>
#include <utility>

namespace qlinear {
namespace {

using namespace std::chrono_literals;

using Answer = FairQueue::Answer;

absl::Status QueueIsFull(size_t limit) {
  return absl::ResourceExhaustedError(fmt::format("the queue is at its limit of {} calls", limit));
}

}  // namespace

Engine::Engine(Backend& backend, EngineOptions options)
    : options_(std::move(options)),
      decode_workers_(options_.lanes),
      bulk_workers_(options_.bulk_lanes) {
  const int express_lanes = options_.lanes > 1 ? CeilDiv(options_.lanes, 4) : 0;
  for (int i = 0; i < options_.lanes + options_.bulk_lanes; ++i) {
    LaneOptions lane{options_.lane_bytes,
                     i < express_lanes ? Priority::kExpress : Priority::kDecode};
    if (i >= options_.lanes) lane = {options_.bulk_lane_bytes, Priority::kBulk};
    flights_.push_back(std::make_unique<Flight>(backend, lane));
    FreeFlights(lane.priority).push_back(flights_.back().get());
  }
  if (flights_.front()->lane().early() == nullptr) options_.early_patience = {};
}

// A guess may still be on the device.
Engine::~Engine() {
  early_.Meet({}, /*will_poll=*/false);
  while (needs_polling()) Poll();
}

void Engine::Submit(std::span<Call* const> calls, bool will_poll) {
  const Time now = Clock::now();
  for (Call* call : calls) call->submitted = now;
  if (launches_early() && early_.Meet(calls, will_poll)) return;
  absl::InlinedVector<Call*, 16> decode_calls;
  for (Call* call : calls) IsBulk(*call) ? SubmitBulk(*call) : decode_calls.push_back(call);

  absl::InlinedVector<Flight*, 8> boarded;
  Lock lock(mutex_);
  for (Call* call : decode_calls) {
    ++call->share->open_decode_calls;
    decode_queue_.Push(*call);
  }
  for (const Priority priority : {Priority::kExpress, Priority::kDecode}) {
    for (auto& free = FreeFlights(priority); !free.empty() && Refill(*free.back()); free.pop_back())
      boarded.push_back(free.back());
  }
  while (decode_queue_.size() > options_.max_queued_calls)
    Retire({.call = &decode_queue_.Evict(), .status = QueueIsFull(options_.max_queued_calls)});
  lock.Release();

  for (Flight* flight : boarded) Dispatch(*flight, will_poll);
  while (!will_poll && FinishSome()) {
  }
}

bool Engine::IsBulk(const Call& call) const {
  return !call.has_decode_size() || call.rows * call.operation.lane_bytes() > options_.lane_bytes;
}

void Engine::Dispatch(Flight& flight, bool will_poll) {
  if (will_poll && flight.is_quick()) {
    Launch(flight);
    return Watch(flight);
  }
  decode_workers_.Post([this, &flight] {
    for (bool more = true; more;) {
      Launch(flight);
      AwaitLanding(flight);
      more = Advance(flight);
      while (FinishSome()) {
      }
    }
  });
}

void Engine::Watch(Flight& flight) {
  ++polled_flights_;
  flight.polled = true;
}

Flight* Engine::Lend() {
  const Lock lock(mutex_);
  for (const Priority priority : {Priority::kExpress, Priority::kDecode}) {
    std::vector<Flight*>& free = FreeFlights(priority);
    if (free.empty()) continue;
    Flight* flight = free.back();
    free.pop_back();
    return flight;
  }
  return nullptr;
}

void Engine::TakeBack(Flight& flight) {
  if (!flight.empty()) {
    const Lock lock(mutex_);
    ++flight.passes().front().segments().front().call->share->open_decode_calls;
  }
  Watch(flight);
}

bool Engine::Poll() {
  if (!needs_polling()) return false;
  Flight* flight = ClaimLanded();
  if (flight != nullptr) {
    if (early_.MustRepeat(*flight) || Advance(*flight)) Dispatch(*flight, /*will_poll=*/true);
    --polled_flights_;
  }
  if (FinishSome() || flight != nullptr) return true;
  early_.Poll();  // Not before the replies have left.
  return false;
}

// The search goes round, so that no lane waits for busier ones.
Flight* Engine::ClaimLanded() {
  Lock asking(asking_mutex_, std::defer_lock);
  if (!asking.TryToTake()) return nullptr;
  for (size_t i = 0; i < flights_.size(); ++i) {
    Flight& flight = *flights_[next_to_ask_++ % flights_.size()];
    if (!flight.polled || !Landed(flight)) continue;
    flight.polled = false;
    return &flight;
  }
  return nullptr;
}

// Not all, so that other threads can take a share.
bool Engine::FinishSome() {
  constexpr ptrdiff_t kShare = 16;
  if (finished_count_ == 0) return false;
  Lock lock(mutex_);
  const auto end = finished_.begin() + std::min(kShare, std::ssize(finished_));
  const absl::InlinedVector<Segment, kShare> share(finished_.begin(), end);
  finished_.erase(finished_.begin(), end);
  finished_count_ = finished_.size();
  lock.Release();
  for (const Segment& segment : share) segment.call->Finish(segment.status);
  return !share.empty();
}

// Moves a landed flight's calls to `finished_`. True if it has new ones; else its lane is free
// again.
bool Engine::Advance(Flight& flight) {
  Collect(flight);
  const Lock lock(mutex_);
  for (Pass& pass : flight.passes()) {
    for (Segment& segment : pass.segments()) Retire(std::move(segment));
  }
  flight.Clear();
  if (Refill(flight)) return true;
  FreeFlights(flight.priority()).push_back(&flight);
  return false;
}

void Engine::Retire(Segment segment) {
  --segment.call->share->open_decode_calls;
  finished_.push_back(std::move(segment));
  finished_count_ = finished_.size();
}

// With the call whose turn it is, and as many as fit beside it.
bool Engine::Refill(Flight& flight) {
  while (flight.empty() && !decode_queue_.empty()) {
    decode_queue_.Offer([&, now = Clock::now()](Call& call) {
      mutex_.AssertHeld();
      return Board(call, flight, now);
    });
    if (flight.priority() == Priority::kExpress) break;  // No call may be fit for it.
  }
  return !flight.empty();
}

// A call that nobody waits for any more is finished instead.
Answer Engine::Board(Call& call, Flight& flight, Time now) {
  if (flight.priority() == Priority::kExpress && call.share->open_decode_calls > 1)
    return Answer::kNotThisCaller;
  if (absl::Status status = call.StillWanted(now); !status.ok()) {
    Retire({.call = &call, .status = std::move(status)});
  } else if (!flight.Board({&call, 0, call.rows})) {
    return Answer::kNotThisCall;
  }
  return flight.full() ? Answer::kTakenAndFull : Answer::kTaken;
}

void Engine::SubmitBulk(Call& call) {
  Lock lock(mutex_);
  bulk_queue_.Push(call);
  if (bulk_queue_.size() <= options_.max_queued_calls)
    return bulk_workers_.Post([this] { RunNextBulkCall(); });
  Call& refused = bulk_queue_.Evict();
  lock.Release();
  refused.Finish(QueueIsFull(options_.max_queued_calls));
}

// It is posted once for each call in the queue.
void Engine::RunNextBulkCall() {
  Call* next = nullptr;
  Lock lock(mutex_);
  bulk_queue_.Offer([&](Call& call) {
    next = &call;
    return Answer::kTakenAndFull;
  });
  lock.Release();
  absl::Status status;
  WithBulkFlight([&](Flight& flight) { status = RunInPieces(*next, flight); });
  next->Finish(std::move(status));
}

absl::Status Engine::RunInPieces(Call& call, Flight& flight) {
  const int64_t row_bytes = call.operation.lane_bytes();
  const int piece = static_cast<int>(flight.lane_bytes() / row_bytes);
  if (piece == 0) {
    return absl::ResourceExhaustedError(
        fmt::format("one row needs {} bytes of working memory, and the limit is {}", row_bytes,
                    flight.lane_bytes()));
  }
  absl::Status status;
  for (int row = 0; row < call.rows && status.ok(); row += piece) {
    status = call.StillWanted(Clock::now());
    if (!status.ok()) break;
    flight.Clear();
    flight.Board({&call, row, std::min(piece, call.rows - row)});
    Launch(flight);
    AwaitLanding(flight);
    Collect(flight);
    status = flight.passes().front().segments().front().status;
  }
  return status;
}

void Engine::RunInBulk(std::function<void(Lane&)> launch,
                       std::function<void(absl::Status)> collect) {
  bulk_workers_.Post([this, launch = std::move(launch), collect = std::move(collect)] {
    WithBulkFlight([&](Flight& flight) {
      flight.Clear();
      flight.launched = Clock::now();
      flight.status = Guard([&] { launch(flight.lane()); });
      AwaitLanding(flight);
      collect(flight.status);
    });
  });
}

// There are as many of these flights as workers, so one is always free.
void Engine::WithBulkFlight(absl::FunctionRef<void(Flight&)> work) {
  Lock lock(mutex_);
  Flight& flight = *FreeFlights(Priority::kBulk).back();
  FreeFlights(Priority::kBulk).pop_back();
  lock.Release();
  work(flight);
  lock.Take();
  FreeFlights(Priority::kBulk).push_back(&flight);
}

void Engine::Launch(Flight& flight) {
  flight.launched = Clock::now();
  flight.status = Guard([&] { flight.Launch(); });
}

// Even after a failed launch, earlier kernels may still be using the lane and the weights.
bool Engine::Landed(Flight& flight) {
  bool finished = true;
  flight.status.Update(Guard([&] {
    const Time before = Clock::now();
    if (flight.lane().Finished()) return;
    if (before - flight.launched > options_.hang_timeout) {
      Fail(Code::kUnavailable, "the device has hung: no result after {} s",
           InSeconds(options_.hang_timeout));
    }
    finished = false;
  }));
  return finished;
}

void Engine::AwaitLanding(Flight& flight) {
  while (!Landed(flight)) {
    if (Clock::now() - flight.launched < 1ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(50us);
    }
  }
}

void Engine::Collect(Flight& flight) {
  const Duration on_device = Clock::now() - flight.launched;
  for (Pass& pass : flight.passes()) {
    absl::Status status = flight.status;
    if (status.ok()) {
      status = Catch([&] { pass.Collect(); });
      options_.on_pass(pass.Report());
    }
    for (Segment& segment : pass.segments()) {
      segment.status.Update(status);
      if (segment.first_row == 0) segment.call->started = flight.launched;
      segment.call->on_device += on_device;
    }
  }
}

absl::Status Engine::Guard(absl::FunctionRef<void()> work) {
  if (faulted_) return absl::UnavailableError("the device has failed");
  absl::Status status = Catch(work);
  if (absl::IsUnavailable(status) && !faulted_.exchange(true)) options_.on_fault(status);
  return status;
}

int Engine::lanes_in_use() const {
  const Lock lock(mutex_);
  size_t in_use = flights_.size();
  for (const std::vector<Flight*>& free : free_) in_use -= free.size();
  return static_cast<int>(in_use);
}

int Engine::queued_calls() const {
  const Lock lock(mutex_);
  return static_cast<int>(decode_queue_.size() + bulk_queue_.size());
}

}  // namespace qlinear
