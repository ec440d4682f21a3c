#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "kernels/backend.h"

namespace qlinear::test {

// A real back end whose lanes can be held up, and whose operations can be made to fail.
class RiggedBackend final : public Backend {
 public:
  // All are called on any thread, and may throw.
  struct Rig {
    std::function<void(Lane&)> before_run = [](Lane&) {};
    std::function<bool()> may_finish = [] { return true; };
    std::function<void()> before_upload = [] {};
    std::function<void(MemoryUse&)> on_memory = [](MemoryUse&) {};
    bool launches_early = false;  // The CPU then pretends to.
  };

  RiggedBackend(std::unique_ptr<Backend> real, Rig rig)
      : real_(std::move(real)), rig_(std::move(rig)) {}

  std::string device() const override { return real_->device(); }
  std::string hardware() const override { return real_->hardware(); }
  TileOrder tile_order() const override { return real_->tile_order(); }
  int rows_per_pass() const override { return real_->rows_per_pass(); }
  bool ReturnsQuickly(int64_t multiply_adds) const override {
    return real_->ReturnsQuickly(multiply_adds);
  }

  MemoryUse memory() const override {
    MemoryUse use = real_->memory();
    rig_.on_memory(use);
    return use;
  }

  std::unique_ptr<Weights> Upload(const TiledMatrix& matrix) override {
    rig_.before_upload();
    return real_->Upload(matrix);
  }

  std::unique_ptr<Lane> NewLane(LaneOptions options) override {
    return std::make_unique<RiggedLane>(real_->NewLane(options), rig_);
  }

  std::shared_ptr<void> Pin(std::span<uint8_t> memory) override { return real_->Pin(memory); }

 private:
  class PretendedEarlyLane final : public EarlyLane {
   public:
    explicit PretendedEarlyLane(Lane& lane) : lane_(lane) {}

    bool Expect(const Steps& /*guess*/) override {
      expected_ = Clock::now();
      return true;
    }
    void LaunchNext() override {}
    bool Deliver(const Steps& steps) override {
      gave_up_ = Clock::now() - expected_ > 10 * kEarlyPatience;
      if (!gave_up_) lane_.Run(steps);
      return true;
    }
    void CallOff() override {}
    bool GaveUp() const override { return gave_up_; }

   private:
    Lane& lane_;
    Time expected_;
    bool gave_up_ = false;
  };

  class RiggedLane final : public Lane {
   public:
    RiggedLane(std::unique_ptr<Lane> real, const Rig& rig) : real_(std::move(real)), rig_(rig) {}

    Arena& shared() override { return real_->shared(); }
    Arena& scratch() override { return real_->scratch(); }
    EarlyLane* early() override {
      if (!rig_.launches_early) return nullptr;
      return real_->early() != nullptr ? real_->early() : &pretended_;
    }
    void Run(const Steps& steps) override {
      rig_.before_run(*real_);
      real_->Run(steps);
    }
    void Dequantize(const Weights& weights, int first_row, int rows, FloatType type,
                    uint8_t* output) override {
      real_->Dequantize(weights, first_row, rows, type, output);
    }
    bool Finished() override { return rig_.may_finish() && real_->Finished(); }

   private:
    std::unique_ptr<Lane> real_;
    const Rig& rig_;
    PretendedEarlyLane pretended_{*real_};
  };

  std::unique_ptr<Backend> real_;
  Rig rig_;
};

}  // namespace qlinear::test
