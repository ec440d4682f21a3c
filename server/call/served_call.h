// A Gemv or a FeedForward, from its arrival to its reply. Validation, admission and metrics are
// here. A transport only says where the bytes lie, and takes the result back.
#pragma once

#include <memory>
#include <span>

#include "qlinear/v1/linear.pb.h"
#include "server/call/account.h"
#include "server/call/service.h"

namespace qlinear {

// Whom a call comes from. All must outlive the call.
struct Source {
  const Service& service;
  Share& share;
  Budget& budget;
  bool joins_shards = false;
};

// Throws if the model is a shard, and the caller would take its results for the whole.
void CheckJoins(const Model& model, bool joins_shards);

// It owns itself from its admission on.
class ServedCall : public Call {
 public:
  // Null if it was refused, and has had its reply.
  static Call* Admit(std::unique_ptr<ServedCall> call);
  void Finish(absl::Status status) final;

 protected:
  ServedCall(const Source& source, Time arrived) : source_(source), arrived_(arrived) {}

  virtual const v1::Call& request() const = 0;
  virtual v1::Result& result() = 0;
  // Completes `request()`, and returns the data of its input. What it throws fails the call.
  virtual std::span<const uint8_t> Read() = 0;
  // The memory that the call holds until its reply has left, and that no charge covers yet.
  virtual int64_t HeldBytes() const = 0;
  // Sets `outputs`, for the tensors that `result()` describes.
  virtual void PlaceOutputs() = 0;
  // `result()` has the status too.
  virtual void Reply(absl::Status status, CallReport report) = 0;

  // For a call that has no RPC of its own to report it.
  void Record(CallReport report) const;

  Budget::Charge charge_;

 private:
  void Prepare();
  void CheckRows();

  Source source_;
  Time arrived_;
};

}  // namespace qlinear
