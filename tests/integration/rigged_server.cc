// The real server on a back end that misbehaves while certain files exist. It takes the server's
// flags, and then the folder to watch.
#include <filesystem>
#include <thread>

#include "base/log.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "server/server.h"
#include "tests/support/rigged_backend.h"

namespace qlinear::test {
namespace {

RiggedBackend::Rig RigFrom(const std::filesystem::path& folder) {
  const auto asked = [folder](const char* name) { return std::filesystem::exists(folder / name); };
  return {
      .before_run =
          [=](Lane& lane) {
            if (asked("fault")) Fail(Code::kUnavailable, "a rigged fault");
            if (asked("illegal-access"))
              lane.Run({.mixtures = {{.rows = 1, .columns = 1, .terms_per_row = 1}}});
          },
      .may_finish = [=] { return !asked("hold-lanes"); },
      .before_upload =
          [=] {
            while (asked("hold-loads")) std::this_thread::sleep_for(std::chrono::milliseconds(5));
            if (asked("out-of-memory")) Fail(Code::kResourceExhausted, "out of device memory");
          },
      .on_memory =
          [=](MemoryUse& use) {
            if (asked("idle-fault")) Fail(Code::kUnavailable, "a rigged fault");
            if (asked("full")) use.used = use.total - 1000;
          },
  };
}

int Main(int argc, char** argv) {
  const ServerOptions options = ParseCommandLine(argc - 1, argv);
  LogAsJson();
  PrepareProcess();
  RiggedBackend backend(options.device == "cpu" ? NewCpuBackend(2) : NewCudaBackend(0),
                        RigFrom(argv[argc - 1]));
  return Serve(options, backend);
}

}  // namespace
}  // namespace qlinear::test

int main(int argc, char** argv) {
  return qlinear::ExitCodeOf("qlinear-rigged-server",
                             [&] { return qlinear::test::Main(argc, argv); });
}
