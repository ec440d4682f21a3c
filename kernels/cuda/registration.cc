#include "kernels/cuda/registration.h"

#include <algorithm>
#include <thread>

namespace qlinear::cuda {
namespace {

// The driver holds up every launch while it pins or unpins, so that goes in pieces, with pauses.
constexpr size_t kPieceBytes = kMiB;
constexpr std::chrono::microseconds kPause(500);

}  // namespace

std::unique_ptr<Registration> Registration::Attempt(const Device& device,
                                                    std::span<uint8_t> memory) {
  int keeps_addresses = 0;
  cudaDeviceGetAttribute(&keeps_addresses, cudaDevAttrCanUseHostPointerForRegisteredMem,
                         device.index);
  if (keeps_addresses == 0 || cudaSetDevice(device.index) != cudaSuccess) return nullptr;
  // Or the driver would take the page faults, with its lock held.
  for (size_t at = 0; at < memory.size(); at += 4 * kKiB)
    std::ignore = *static_cast<volatile uint8_t*>(&memory[at]);

  auto registration = std::make_unique<Registration>(device, memory.data());
  for (size_t& done = registration->bytes_; done < memory.size(); done += kPieceBytes) {
    if (cudaHostRegister(&memory[done], std::min(kPieceBytes, memory.size() - done),
                         cudaHostRegisterMapped) != cudaSuccess) {
      return nullptr;
    }
    std::this_thread::sleep_for(kPause);
  }
  return registration;
}

Registration::~Registration() {
  cudaSetDevice(device_.index);
  for (size_t at = 0; at < bytes_; at += kPieceBytes) {
    cudaHostUnregister(start_ + at);
    std::this_thread::sleep_for(kPause);
  }
}

}  // namespace qlinear::cuda
