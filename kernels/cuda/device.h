#pragma once

namespace qlinear::cuda {

struct Device {
  int index = 0;
  int multiprocessors = 0;
  bool can_overlap = false;  // The kernels that it runs have programmatic dependent launch.
  bool is_hopper = false;    // And they were compiled for it.

  static Device Describe(int index);
  // CUDA keeps a current device for each thread.
  void MakeCurrent() const;
};

}  // namespace qlinear::cuda
