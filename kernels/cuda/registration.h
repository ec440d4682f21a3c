#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "kernels/cuda/cuda_weights.h"

namespace qlinear::cuda {

// Pins memory that is not CUDA's own, so that kernels reach it under the same address.
class Registration {
 public:
  // Null if the device or the driver will not.
  static std::unique_ptr<Registration> Attempt(const Device& device, std::span<uint8_t> memory);
  Registration(const Device& device, uint8_t* start) : device_(device), start_(start) {}
  Registration(const Registration&) = delete;
  ~Registration();

 private:
  Device device_;
  uint8_t* start_;
  size_t bytes_ = 0;
};

}  // namespace qlinear::cuda
