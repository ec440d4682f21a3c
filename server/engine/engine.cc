#include "server/engine/engine.h"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "base/memory.h"

namespace qlinear {
namespace {

using namespace std::chrono_literals;

// Copying and encoding more than this would hold up a polling thread's other calls.
constexpr int64_t kMaxDecodeBytes = kMiB;

absl::Status StillWanted(const Call& call, Time now) {
  if (call.Cancelled()) return absl::CancelledError("the caller has gone");
  if (now >= call.deadline) return absl::DeadlineExceededError("the deadline passed in the queue");
  return absl::OkStatus();
}

absl::Status QueueIsFull(size_t limit) {
  return absl::ResourceExhaustedError(fmt::format("the queue is at its limit of {} calls", limit));
}

}  // namespace

Engine::Engine(Backend& backend, EngineOptions options)
    : options_(std::move(options)),
      decode_workers_(options_.lanes),
      bulk_workers_(options_.bulk_lanes) {
  for (int i = 0; i < options_.lanes + options_.bulk_lanes; ++i) {
    const bool urgent = i < options_.lanes;
    const int64_t bytes = urgent ? options_.lane_bytes : options_.bulk_lane_bytes;
    flights_.push_back(std::make_unique<Flight>(backend, LaneOptions{bytes, urgent}));
    (urgent ? free_ : free_bulk_).push_back(flights_.back().get());
  }
}

Engine::~Engine() = default;

void Engine::Submit(std::span<Call* const> calls, bool will_poll) {
  const Time now = Clock::now();
  absl::InlinedVector<Call*, 16> decode_calls;
  for (Call* call : calls) {
    call->submitted = now;
    call->lane_bytes_per_row = call->operation.lane_bytes();
    IsBulk(*call) ? SubmitBulk(*call) : decode_calls.push_back(call);
  }

  absl::InlinedVector<Flight*, 8> boarded;
  std::unique_lock lock(mutex_);
  queue_.insert(queue_.end(), decode_calls.begin(), decode_calls.end());
  while (!free_.empty() && Refill(*free_.back())) {
    boarded.push_back(free_.back());
    free_.pop_back();
  }
  for (; queue_.size() > options_.max_queued_calls; queue_.pop_back()) {
    finished_.push_back({.call = queue_.back(), .status = QueueIsFull(options_.max_queued_calls)});
  }
  finished_count_ = finished_.size();
  lock.unlock();

  for (Flight* flight : boarded) Dispatch(*flight, will_poll);
  while (!will_poll && FinishSome()) {
  }
}

bool Engine::IsBulk(const Call& call) const {
  const Operation& operation = call.operation;
  return call.rows > kMaxDecodeRows || call.rows * call.lane_bytes_per_row > options_.lane_bytes ||
         call.rows * (operation.input_bytes() + operation.reply_bytes()) > kMaxDecodeBytes;
}

void Engine::Dispatch(Flight& flight, bool will_poll) {
  if (will_poll && flight.is_quick()) {
    Launch(flight);
    ++polled_flights_;
    flight.polled = true;
    return;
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

bool Engine::Poll() {
  if (!needs_polling()) return false;
  Flight* flight = ClaimLanded();
  if (flight != nullptr) {
    if (Advance(*flight)) Dispatch(*flight, /*will_poll=*/true);
    --polled_flights_;
  }
  return FinishSome() || flight != nullptr;
}

// The search goes round, so that no lane waits for busier ones.
Flight* Engine::ClaimLanded() {
  const std::unique_lock asking(asking_mutex_, std::try_to_lock);
  for (size_t i = 0; asking && i < flights_.size(); ++i) {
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
  std::unique_lock lock(mutex_);
  const auto end = finished_.begin() + std::min(kShare, std::ssize(finished_));
  const absl::InlinedVector<Segment, kShare> share(finished_.begin(), end);
  finished_.erase(finished_.begin(), end);
  finished_count_ = finished_.size();
  lock.unlock();
  for (const Segment& segment : share) segment.call->Finish(segment.status);
  return !share.empty();
}

// Moves a landed flight's calls to `finished_`. True if it has new ones; else its lane is free
// again.
bool Engine::Advance(Flight& flight) {
  Collect(flight);
  const std::lock_guard lock(mutex_);
  for (Pass& pass : flight.passes())
    std::ranges::move(pass.segments(), std::back_inserter(finished_));
  flight.Clear();
  const bool refilled = Refill(flight);
  finished_count_ = finished_.size();
  if (!refilled) free_.push_back(&flight);
  return refilled;
}

// With the oldest queued call, and as many as fit beside it.
bool Engine::Refill(Flight& flight) {
  while (flight.empty() && !queue_.empty()) BoardQueuedCalls(flight);
  return !flight.empty();
}

// Calls that nobody waits for any more are finished instead.
void Engine::BoardQueuedCalls(Flight& flight) {
  // Bounds the time under the lock when the queue is long.
  constexpr ptrdiff_t kLookAhead = 256;
  const Time now = Clock::now();
  const auto end = queue_.begin() + std::min(kLookAhead, std::ssize(queue_));
  auto kept = queue_.begin();
  auto next = queue_.begin();
  for (; next != end && !flight.full(); ++next) {
    Call* call = *next;
    if (absl::Status status = StillWanted(*call, now); !status.ok()) {
      finished_.push_back({.call = call, .status = std::move(status)});
    } else if (!flight.Board({call, 0, call->rows})) {
      *kept++ = call;
    }
  }
  queue_.erase(kept, next);
}

void Engine::SubmitBulk(Call& call) {
  {
    std::unique_lock lock(mutex_);
    if (queued_bulk_ >= options_.max_queued_calls) {
      lock.unlock();
      return call.Finish(QueueIsFull(options_.max_queued_calls));
    }
    ++queued_bulk_;
  }
  Offload([this, &call] {
    {
      const std::lock_guard lock(mutex_);
      --queued_bulk_;
    }
    call.Finish(WithBulkFlight([&](Flight& flight) { return RunInPieces(call, flight); }));
  });
}

absl::Status Engine::RunInPieces(Call& call, Flight& flight) {
  const int64_t row_bytes = call.lane_bytes_per_row;
  const int piece = static_cast<int>(flight.lane_bytes() / row_bytes);
  if (piece == 0) {
    return absl::ResourceExhaustedError(
        fmt::format("one row needs {} bytes of working memory, and the limit is {}", row_bytes,
                    flight.lane_bytes()));
  }
  absl::Status status = Catch([&] {
    for (int i = 0; i < call.operation.output_count(); ++i) {
      Reserve(*call.outputs[i], call.rows * call.operation.output_bytes(i));
    }
  });
  for (int row = 0; row < call.rows && status.ok(); row += piece) {
    status = StillWanted(call, Clock::now());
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

void Engine::Dequantize(const Layer& layer, int first_row, int rows, FloatType type,
                        std::string& output, std::function<void(absl::Status)> done) {
  const auto run = [=, this, &layer, &output](Flight& flight) {
    const int64_t count = int64_t{rows} * layer.held_columns();
    uint8_t* weights = nullptr;
    flight.launched = Clock::now();
    flight.status = Guard([&] {
      flight.lane().shared().Reset();
      flight.lane().scratch().Reset();
      weights = flight.lane().shared().Take(count * SizeOf(type));
      flight.lane().Dequantize(*layer.weights, first_row, rows, type, weights);
    });
    AwaitLanding(flight);
    if (!flight.status.ok()) return flight.status;
    return Catch([&] {
      if (!AllFinite(type, weights, count)) {
        Fail(Code::kOutOfRange, "a weight of {} is too large for {}", Quoted(layer.name),
             NameOf(type));
      }
      output.append(reinterpret_cast<const char*>(weights), count * SizeOf(type));
    });
  };
  Offload([this, run, done = std::move(done)] { done(WithBulkFlight(run)); });
}

// There are as many of these flights as workers, so one is always free.
absl::Status Engine::WithBulkFlight(const std::function<absl::Status(Flight&)>& work) {
  std::unique_lock lock(mutex_);
  Flight& flight = *free_bulk_.back();
  free_bulk_.pop_back();
  lock.unlock();
  absl::Status status = work(flight);
  lock.lock();
  free_bulk_.push_back(&flight);
  return status;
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
  const std::lock_guard lock(mutex_);
  return static_cast<int>(flights_.size() - free_.size() - free_bulk_.size());
}

int Engine::queued_calls() const {
  const std::lock_guard lock(mutex_);
  return static_cast<int>(queue_.size() + queued_bulk_);
}

}  // namespace qlinear
