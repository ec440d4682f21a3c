#include "server/engine/early_launch.h"

#include <utility>

#include "server/engine/engine.h"

namespace qlinear {
namespace {

// Beyond this, copying through the lane costs more than the launches do.
bool IsWorthLaunching(const Guess& guess) {
  const Operation& operation = guess.operation;
  return guess.rows <= 4 &&
         guess.rows * (operation.input_bytes() + operation.reply_bytes()) <= 48 * kKiB;
}

}  // namespace

bool EarlyLaunch::StandIn::Become(const Guess& guess) {
  model = guess.model.lock();
  if (model == nullptr) return false;
  operation = guess.operation;
  rows = guess.rows;
  experts_.resize(static_cast<size_t>(rows) * operation.top_k);
  for (size_t i = 0; i < experts_.size(); ++i)
    experts_[i] = static_cast<int32_t>(i % operation.block->mlps.size());
  zeros_.resize(
      std::max(zeros_.size(), static_cast<size_t>(rows) * operation.in_features + experts_.size()));
  input = reinterpret_cast<const uint8_t*>(zeros_.data());
  row_scales = expert_weights = zeros_;
  expert_ids = experts_;
  return true;
}

bool EarlyLaunch::Meet(std::span<Call* const> calls, bool will_poll) {
  const Lock lock(mutex_);
  Call* lone = will_poll && calls.size() == 1 && device_is_free() ? calls.front() : nullptr;
  Flight* carrier = nullptr;
  if (flight_ != nullptr && lone != nullptr && Deliver(*lone))
    carrier = std::exchange(flight_, nullptr);
  if (flight_ != nullptr) CallOff(EarlyOutcome::kWrong);
  stand_in_.model.reset();

  lone != nullptr ? forecast_.Note(*lone) : forecast_.NoteCrowd();
  guess_.reset();
  if (const Guess* next = forecast_.Next(); next != nullptr && IsWorthLaunching(*next)) {
    guess_ = *next;
    until_ = calls.front()->submitted + engine_.options_.early_patience;
  }
  // Only now, because another thread may finish the call.
  if (carrier != nullptr) engine_.TakeBack(*carrier);
  needs_polling_ = guess_.has_value();
  return carrier != nullptr;
}

bool EarlyLaunch::Deliver(Call& call) {
  if (!guess_->Matches(call) || !call.StillWanted(call.submitted).ok()) return false;
  Flight& flight = *flight_;
  flight.Clear();
  flight.Board({&call, 0, call.rows});
  flight.launched = call.submitted;
  bool fits = false;
  flight.status = engine_.Guard([&] { fits = flight.Deliver(); });
  flight.was_launched_early = fits;
  return fits;
}

void EarlyLaunch::Poll() {
  Lock lock(mutex_, std::defer_lock);
  if (!needs_polling_ || !lock.TryToTake() || !guess_) return;
  if (Clock::now() > until_) return CallOff(EarlyOutcome::kExpired);
  if (flight_ == nullptr) return Begin();
  // Even the small kernels would slow the last call by more than they save the next.
  if (!device_is_free()) return;
  EarlyLane& lane = *flight_->lane().early();
  if (!engine_.Guard([&] { lane.LaunchNext(); }).ok()) CallOff(EarlyOutcome::kWrong);
}

void EarlyLaunch::Begin() {
  if (!stand_in_.Become(*guess_)) return CallOff(EarlyOutcome::kWrong);
  flight_ = engine_.Lend();
  if (flight_ == nullptr) return;
  Flight& flight = *flight_;
  flight.Board({&stand_in_, 0, stand_in_.rows});
  bool is_expected = false;
  flight.status = engine_.Guard([&] { is_expected = flight.Expect(); });
  if (!is_expected) CallOff(EarlyOutcome::kWrong);
}

void EarlyLaunch::CallOff(EarlyOutcome why) {
  if (Flight* flight = std::exchange(flight_, nullptr)) {
    flight->lane().early()->CallOff();
    flight->Clear();
    flight->guessed_model = stand_in_.model;
    flight->launched = Clock::now();
    engine_.TakeBack(*flight);
    Report(why);
  }
  stand_in_.model.reset();
  guess_.reset();
  needs_polling_ = false;
}

bool EarlyLaunch::MustRepeat(Flight& flight) {
  if (!std::exchange(flight.was_launched_early, false) || !flight.status.ok()) return false;
  const bool gave_up = flight.lane().early()->GaveUp();
  const Lock lock(mutex_);
  Report(gave_up ? EarlyOutcome::kExpired : EarlyOutcome::kUsed);
  return gave_up;
}

void EarlyLaunch::Report(EarlyOutcome outcome) {
  forecast_.NoteOutcome(outcome == EarlyOutcome::kUsed);
  engine_.options_.on_early_launch(outcome);
}

bool EarlyLaunch::device_is_free() const {
  return engine_.lanes_in_use() == (flight_ != nullptr ? 1 : 0);
}

}  // namespace qlinear
