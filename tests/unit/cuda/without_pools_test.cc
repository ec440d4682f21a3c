// Some virtual GPUs have no memory pools. The linker routes that question here.
#include <absl/cleanup/cleanup.h>
#include <cuda_runtime_api.h>

#include "tests/support/random.h"
#include "tests/support/testing.h"

namespace qlinear::test {

cudaError_t RealAttribute(int* value, cudaDeviceAttr attribute,
                          int device) asm("__real_cudaDeviceGetAttribute");
cudaError_t RiggedAttribute(int* value, cudaDeviceAttr attribute,
                            int device) asm("__wrap_cudaDeviceGetAttribute");

namespace {

bool hide_pools = false;

uint64_t PooledBytes() {
  cudaMemPool_t pool = nullptr;
  uint64_t bytes = 0;
  EXPECT_EQ(cudaDeviceGetDefaultMemPool(&pool, 0), cudaSuccess);
  EXPECT_EQ(cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &bytes), cudaSuccess);
  return bytes;
}

TEST(WithoutPoolsTest, WeightsLoad) {
  if (!MachineHasGpu()) GTEST_SKIP() << "this machine has no GPU";
  hide_pools = true;
  const absl::Cleanup restore = [] { hide_pools = false; };
  const std::unique_ptr<Backend> backend = NewCudaBackend(0);
  const auto lane = backend->NewLane({.bytes = kMiB});
  const auto weights =
      backend->Upload(Tile(Random(1).Matrix({.rows = 64, .columns = 256}), backend->tile_order()));
  EXPECT_EQ(weights->layout().rows, 64);
  EXPECT_EQ(PooledBytes(), 0);
}

}  // namespace

cudaError_t RiggedAttribute(int* value, cudaDeviceAttr attribute, int device) {
  const cudaError_t result = RealAttribute(value, attribute, device);
  if (hide_pools && attribute == cudaDevAttrMemoryPoolsSupported) *value = 0;
  return result;
}

}  // namespace qlinear::test
