// Launches a lone caller's next call before it comes, on a lane that the engine lends.
//
// The waiting kernels fill the device. So there is at most one such flight, and any other call ends
// it. A call that it does not carry takes the usual way, as does one for which it gave up.
#pragma once

#include <atomic>
#include <optional>
#include <span>
#include <vector>

#include "base/mutex.h"
#include "server/engine/flight.h"
#include "server/engine/forecast.h"

namespace qlinear {

class Engine;

enum class EarlyOutcome : uint8_t { kUsed, kWrong, kExpired };

// Thread-safe. Its lock comes before the engine's.
class EarlyLaunch {
 public:
  EarlyLaunch(Engine& engine, Duration patience) : engine_(engine), forecast_(patience / 2) {}

  // Sees each submission first. True if that is now on the device.
  bool Meet(std::span<Call* const> calls, bool will_poll);
  // Makes at most one launch, so that a call that comes meanwhile does not wait long.
  void Poll();
  bool needs_polling() const { return needs_polling_; }
  // For each polled flight that has landed. True if it has to be launched again.
  bool MustRepeat(Flight& flight);

 private:
  // Takes the place of the call that is guessed.
  class StandIn final : public Call {
   public:
    // False if the model has gone.
    bool Become(const Guess& guess);
    bool Cancelled() const override { return false; }
    void Finish(absl::Status /*status*/) override {}

   private:
    std::vector<float> zeros_;
    std::vector<int32_t> experts_;
  };

  void Begin() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool Deliver(Call& call) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CallOff(EarlyOutcome why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Report(EarlyOutcome outcome) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool device_is_free() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Engine& engine_;
  std::atomic<bool> needs_polling_ = false;
  Mutex mutex_;
  // It goes by half of the patience, so that a pause that varies does not fail now and then.
  Forecast forecast_ ABSL_GUARDED_BY(mutex_);
  std::optional<Guess> guess_ ABSL_GUARDED_BY(mutex_);
  Time until_ ABSL_GUARDED_BY(mutex_);
  StandIn stand_in_ ABSL_GUARDED_BY(mutex_);
  Flight* flight_ ABSL_GUARDED_BY(mutex_) = nullptr;  // Null until the guess has a lane.
};

}  // namespace qlinear
