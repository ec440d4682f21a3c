// What the engine asks of a device. Failures are thrown as `Error`, and UNAVAILABLE means that the
// device is beyond repair.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.h"
#include "kernels/arena.h"
#include "kernels/format/tiling.h"
#include "kernels/operands.h"

namespace qlinear {

// A matrix in a back end's memory. It must outlive the work that reads it.
class Weights {
 public:
  explicit Weights(MatrixLayout layout) : layout_(std::move(layout)) {}
  virtual ~Weights() = default;

  const MatrixLayout& layout() const { return layout_; }

  // The most scratch memory that one input row of a product takes: two 16-bit terms and their sums
  // are five bytes for a column, and the rest lets a GEMM pad its batch.
  int64_t ScratchPerRow() const { return (int64_t{layout_.format.padded_columns()} + 1) * 7; }

 private:
  MatrixLayout layout_;
};

// output = activation(input · Wᵀ + bias)
struct Product {
  const Weights* weights = nullptr;
  InputRows input;
  OutputRows output;
  Activation activation = Activation::kIdentity;
};

// What some calls have the device do. Each stage may read the results of the one before it, and the
// mixtures those of the last.
struct Steps {
  std::array<std::vector<Product>, 2> stages;
  std::vector<Mixture> mixtures;
  // These two are empty unless the steps are one pass's.
  InputRows input;                     // All of the first stage's rows.
  std::span<const std::byte> routing;  // All picks and terms, in the shared arena.
};

// The most memory that a product takes from each of a lane's arenas, whatever its rows.
inline constexpr int64_t kProductOverhead = 4 * Arena::kAlignment;

// How long work that was launched early waits for its call, at the least.
inline constexpr Duration kEarlyPatience = std::chrono::microseconds(800);

// Launches a call's work before the call has come, and so takes the launches out of its time.
// Expect is followed by a Deliver that succeeds, or by CallOff.
class EarlyLane {
 public:
  virtual ~EarlyLane() = default;

  // The guess names as many experts as it can. Its input may lie anywhere, and all else in the
  // lane's arenas. False if it cannot be launched early.
  virtual bool Expect(const Steps& guess) = 0;
  // Makes at most one launch. The waiting kernels fill the device.
  virtual void LaunchNext() = 0;
  // The steps are the guess's, but for the input and the choice of experts. False if what
  // was launched does not fit those experts.
  virtual bool Deliver(const Steps& steps) = 0;
  virtual void CallOff() = 0;
  // Once the lane has finished: whether the work stopped waiting, and so has no results.
  virtual bool GaveUp() const = 0;
};

// An ordered queue of device work with memory of its own: on a GPU, a stream and pinned buffers.
// One thread uses it at a time. Work may still be running when a method returns.
class Lane {
 public:
  virtual ~Lane() = default;

  // Memory that the host and the device both reach.
  virtual Arena& shared() { return shared_; }
  // Memory that only the device reaches.
  virtual Arena& scratch() { return scratch_; }

  // Null where launches cost too little to make them early.
  virtual EarlyLane* early() { return nullptr; }

  // A row's result depends on that row and the weights alone, bit for bit.
  virtual void Run(const Steps& steps) = 0;
  // Writes rows of W, without gaps, to shared memory. Takes as much scratch memory as it writes.
  virtual void Dequantize(const Weights& weights, int first_row, int rows, FloatType type,
                          uint8_t* output) = 0;

  // Never blocks, so that a hung device cannot take a thread with it.
  virtual bool Finished() = 0;

 protected:
  Arena shared_;
  Arena scratch_;
};

// The device starts a lane's work ahead of that of later priorities.
enum class Priority : uint8_t { kExpress, kDecode, kBulk };

struct LaneOptions {
  // Experts keep far more on the device than their input and output take.
  static constexpr int kScratchPerByte = 4;

  int64_t bytes = 0;  // Of the shared arena.
  Priority priority = Priority::kBulk;

  int64_t scratch_bytes() const { return kScratchPerByte * bytes; }
};

struct MemoryUse {
  int64_t used = 0;
  int64_t total = 0;
};

// Thread-safe. It must outlive its weights and lanes.
class Backend {
 public:
  virtual ~Backend() = default;

  // "cpu" or "cuda:N".
  virtual std::string device() const = 0;
  virtual std::string hardware() const = 0;
  virtual TileOrder tile_order() const = 0;
  // Whether a lane returns at once from work of this many multiply-adds.
  virtual bool ReturnsQuickly(int64_t multiply_adds) const = 0;
  // So many rows cost little more than one does.
  virtual int rows_per_pass() const = 0;
  // Of the whole device, other processes included.
  virtual MemoryUse memory() const = 0;

  virtual std::unique_ptr<Weights> Upload(const TiledMatrix& matrix) = 0;
  virtual std::unique_ptr<Lane> NewLane(LaneOptions options) = 0;
  // Lets lanes use that memory like their shared arenas, while the result lives. Null if they
  // cannot. Both this and the release may take milliseconds.
  virtual std::shared_ptr<void> Pin(std::span<uint8_t> memory) = 0;
};

}  // namespace qlinear
