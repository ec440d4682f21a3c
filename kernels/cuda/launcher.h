// Launches steps on a stream, on arrival or early.
//
//   [deliver] → stage → product → [stage → product → [mix]]
//
// Work that is launched early begins with a parcel that has not been written yet. The parcel brings
// the input and, for experts, every kernel's jobs, so the launches fit any choice of experts.
#pragma once

#include <optional>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/launch_plan.h"
#include "kernels/cuda/parcel.h"
#include "kernels/cuda/program.h"

namespace qlinear::cuda {

class Launcher final : public EarlyLane {
 public:
  Launcher(const Device& device, cudaStream_t stream, Arena& scratch)
      : device_(device), stream_(stream), scratch_(scratch) {}

  void Run(const Steps& steps);

  bool Expect(const Steps& guess) override;
  void LaunchNext() override;
  bool Deliver(const Steps& steps) override;
  void CallOff() override { parcel_.CallOff(); }
  bool GaveUp() const override { return parcel_.was_dropped(); }

  void Launch(const KernelPlan& plan, const void* argument, bool overlap) const;
  void Launch(const Multiplying& group, const Jobs<ProductJob>& jobs, bool overlap) const;

 private:
  using List = std::optional<Parcel::Room>;

  // False if a list that had to be in the parcel is not.
  bool Prepare(const Steps& steps, bool is_early);
  const uint8_t* Upload(std::span<const std::byte> bytes);
  const uint8_t* input_copy() const;
  void SendAndLaunchRest(const Steps& steps, const Program& program);
  bool has_launched_all() const { return next_group_ == lists_.size(); }
  template <typename Kind>
  void LaunchGroup(const Kind& group, const List& list);

  const Device& device_;
  cudaStream_t stream_;
  Arena& scratch_;
  Parcel parcel_;

  Program launched_;
  Program delivered_;
  List input_room_;
  std::vector<List> lists_;  // For each of the groups that are launched.
  bool is_early_ = false;
  bool parcel_needs_launch_ = false;
  bool parcel_may_be_underway_ = false;
  size_t next_group_ = 0;
};

}  // namespace qlinear::cuda
