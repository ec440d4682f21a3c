// GoogleTest, and what most test files add to it.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <memory>
#include <string>

#include "base/error.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"

namespace qlinear::test {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

inline absl::Status StatusOf(const absl::Status& status) { return status; }
inline absl::Status StatusOf(const auto& result) { return result.status(); }

MATCHER_P2(FailsWith, code, text,
           fmt::format("fails with {} and {:?}", absl::StatusCodeToString(code),
                       std::string(text))) {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).code() == code && MessageOf(StatusOf(arg)).find(text) != std::string::npos;
}

MATCHER(IsOk, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}

// A suite whose tests run on "cpu" and on "cuda". Name it in QLINEAR_ON_EACH_DEVICE.
class DeviceTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (on_gpu() && !MachineHasGpu()) GTEST_SKIP() << "this machine has no GPU";
  }

  static bool on_gpu() { return GetParam() == "cuda"; }
  static std::unique_ptr<Backend> NewBackend() {
    return on_gpu() ? NewCudaBackend(0) : NewCpuBackend(3);
  }
};

#define QLINEAR_ON_EACH_DEVICE(suite)                               \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values("cpu", "cuda"), \
                           [](const auto& test) { return test.param; })

}  // namespace qlinear::test
