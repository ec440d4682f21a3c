#include "server/engine/engine.h"

#include <algorithm>
#include <thread>
#include <utility>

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

// A lane, and the work that is on it.
struct Engine::Flight {
  Flight(std::unique_ptr<Lane> owned, int64_t bytes) : lane(std::move(owned)), lane_bytes(bytes) {}

  std::unique_ptr<Lane> lane;
  int64_t lane_bytes;
  Pass pass{*lane};
  std::vector<Segment> segments;
  Time launched;
  absl::Status status;
  std::atomic<bool> polled = false;  // It then belongs to whoever holds `driver_mutex_`.
};

Engine::Engine(Backend& backend, EngineOptions options)
    : backend_(backend),
      options_(std::move(options)),
      decode_workers_(options_.lanes),
      bulk_workers_(options_.bulk_lanes) {
  for (int i = 0; i < options_.lanes + options_.bulk_lanes; ++i) {
    const bool urgent = i < options_.lanes;
    const int64_t bytes = urgent ? options_.lane_bytes : options_.bulk_lane_bytes;
    flights_.push_back(std::make_unique<Flight>(backend.NewLane({bytes, urgent}), bytes));
    (urgent ? free_ : free_bulk_).push_back(flights_.back().get());
  }
}

Engine::~Engine() = default;

void Engine::Submit(Call& call, bool will_poll) {
  call.submitted = Clock::now();
  if (absl::Status status = StillWanted(call, call.submitted); !status.ok()) {
    return call.Finish(std::move(status));
  }
  const Operation& operation = call.operation;
  if (call.rows > kMaxDecodeRows || call.rows * operation.lane_bytes() > options_.lane_bytes ||
      call.rows * (operation.input_bytes() + operation.reply_bytes()) > kMaxDecodeBytes) {
    return SubmitBulk(call);
  }

  std::unique_lock lock(mutex_);
  if (free_.empty()) {
    if (queue_.size() < options_.max_queued_calls) return queue_.push_back(&call);
    lock.unlock();
    return call.Finish(QueueIsFull(options_.max_queued_calls));
  }
  Flight& flight = *free_.back();
  free_.pop_back();
  lock.unlock();
  flight.segments.push_back({&call, 0, call.rows});
  Dispatch(flight, will_poll);
}

void Engine::Dispatch(Flight& flight, bool will_poll) {
  const int64_t work = flight.segments.front().call->operation.multiply_adds();
  if (will_poll && backend_.ReturnsQuickly(work)) {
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
      while (FinishOne()) {
      }
    }
  });
}

bool Engine::Poll() {
  if (!needs_polling()) return false;
  const bool landed = TurnLanesAround();
  return FinishOne() || landed;
}

bool Engine::TurnLanesAround() {
  const std::unique_lock driver(driver_mutex_, std::try_to_lock);
  if (!driver) return false;
  bool any = false;
  for (const std::unique_ptr<Flight>& flight : flights_) {
    if (!flight->polled || !Landed(*flight)) continue;
    any = true;
    flight->polled = false;
    if (Advance(*flight)) Dispatch(*flight, /*will_poll=*/true);
    --polled_flights_;
  }
  return any;
}

bool Engine::FinishOne() {
  if (finished_count_ == 0) return false;
  std::unique_lock lock(mutex_);
  if (finished_.empty()) return false;
  Segment segment = std::move(finished_.front());
  finished_.pop_front();
  --finished_count_;
  lock.unlock();
  segment.call->Finish(std::move(segment.status));
  return true;
}

// Moves a landed flight's calls to `finished_`. True if it has new ones: the oldest queued call,
// and as many with the same operation as fit beside it. Else its lane is free again.
bool Engine::Advance(Flight& flight) {
  Collect(flight);
  // Bounds the time under the lock when the queue is long.
  constexpr ptrdiff_t kLookAhead = 256;
  const std::lock_guard lock(mutex_);
  std::ranges::move(flight.segments, std::back_inserter(finished_));
  flight.segments.clear();
  const Time now = queue_.empty() ? Time() : Clock::now();
  int64_t room = 0;
  const auto take = [&](Call* call) {
    if (absl::Status status = StillWanted(*call, now); !status.ok()) {
      finished_.push_back({.call = call, .status = std::move(status)});
      return true;
    }
    if (flight.segments.empty()) {
      room = std::min<int64_t>(kMaxDecodeRows, flight.lane_bytes / call->operation.lane_bytes());
    } else if (call->rows > room || call->operation != flight.segments.front().call->operation) {
      return false;
    }
    flight.segments.push_back({call, 0, call->rows});
    room -= call->rows;
    return true;
  };
  while (flight.segments.empty() && !queue_.empty()) {
    const auto end = queue_.begin() + std::min(kLookAhead, std::ssize(queue_));
    auto kept = queue_.begin();
    for (auto call = queue_.begin(); call != end; ++call) {
      if (!take(*call)) *kept++ = *call;
    }
    queue_.erase(kept, end);
  }
  finished_count_ = finished_.size();
  if (flight.segments.empty()) free_.push_back(&flight);
  return !flight.segments.empty();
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
  const int64_t row_bytes = call.operation.lane_bytes();
  const int piece = static_cast<int>(flight.lane_bytes / row_bytes);
  if (piece == 0) {
    return absl::ResourceExhaustedError(
        fmt::format("one row needs {} bytes of working memory, and the limit is {}", row_bytes,
                    flight.lane_bytes));
  }
  absl::Status status = Catch([&] {
    for (int i = 0; i < call.operation.output_count(); ++i) {
      call.outputs[i]->reserve(call.rows * call.operation.output_bytes(i));
    }
  });
  for (int row = 0; row < call.rows && status.ok(); row += piece) {
    status = StillWanted(call, Clock::now());
    if (!status.ok()) break;
    flight.segments = {{&call, row, std::min(piece, call.rows - row)}};
    Launch(flight);
    AwaitLanding(flight);
    Collect(flight);
    status = flight.segments.front().status;
  }
  return status;
}

void Engine::Dequantize(const Layer& layer, int first_row, int rows, FloatType type,
                        std::string& output, std::function<void(absl::Status)> done) {
  const auto run = [=, this, &layer, &output](Flight& flight) {
    const int64_t count = int64_t{rows} * layer.in_features();
    uint8_t* weights = nullptr;
    flight.launched = Clock::now();
    flight.status = Guard([&] {
      flight.lane->shared().Reset();
      flight.lane->scratch().Reset();
      weights = flight.lane->shared().Take(count * SizeOf(type));
      flight.lane->Dequantize(*layer.weights, first_row, rows, type, weights);
    });
    AwaitLanding(flight);
    if (!flight.status.ok()) return flight.status;
    return Catch([&] {
      if (!AllFinite(type, weights, count)) {
        Fail(Code::kOutOfRange, "a weight in rows {} to {} is too large for {}", first_row,
             first_row + rows - 1, NameOf(type));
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
  flight.status = Guard([&] { flight.pass.Launch(flight.segments); });
}

// Even after a failed launch, earlier kernels may still be using the lane and the weights.
bool Engine::Landed(Flight& flight) {
  bool finished = true;
  flight.status.Update(Guard([&] {
    const Time before = Clock::now();
    if (flight.lane->Finished()) return;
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
  if (flight.status.ok()) {
    flight.status = Catch([&] { flight.pass.Collect(flight.segments); });
    options_.on_pass({*flight.segments.front().call->model,
                      static_cast<int>(flight.segments.size()), flight.pass.rows(),
                      flight.pass.weight_bytes()});
  }
  for (Segment& segment : flight.segments) {
    segment.status.Update(flight.status);
    if (segment.first_row == 0) segment.call->started = flight.launched;
    segment.call->on_device += on_device;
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
