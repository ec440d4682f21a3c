#include <absl/strings/numbers.h>

#include <cstdlib>
#include <memory>
#include <set>

#include "base/log.h"
#include "base/machine.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "server/check.h"
#include "server/checkpoint/weight_files.h"
#include "server/server.h"

namespace qlinear {
namespace {

std::unique_ptr<Backend> OpenDevice(const std::string& name) {
  if (name == "auto" && !MachineHasGpu()) {
    Log(Level::kWarning, "no GPU is available, so the CPU serves");
    return NewCpuBackend(UsableCores());
  }
  if (name == "cpu") return NewCpuBackend(UsableCores());
  int index = 0;
  Require(name == "auto" || name == "cuda" ||
              (name.starts_with("cuda:") && absl::SimpleAtoi(name.substr(5), &index) && index >= 0),
          "expected a --device of auto, cpu or cuda[:N], found {}", Quoted(name));
  return NewCudaBackend(index);
}

int Check(const ServerOptions& options) {
  const TileOrder order = options.device == "cpu" ? TileOrder::kSimd : TileOrder::kTensorCore;
  for (const LoadOptions& model : options.models)
    (options.json ? PrintAsJson : PrintAsTable)(*InspectModel(model, order), order);
  return EXIT_SUCCESS;
}

int Run(ServerOptions options) {
  std::set<std::string> names;
  for (LoadOptions& model : options.models) {
    model.path = ResolveHubName(model.path);
    const std::string name = ModelName(model);
    Require(options.check || names.insert(name).second,
            "two models are named {:?}: tell them apart with --model NAME=PATH", name);
  }
  if (options.check) return Check(options);

  PrepareProcess();
  const std::unique_ptr<Backend> backend = OpenDevice(options.device);
  Log(Level::kInfo, "starting",
      {{"version", QLINEAR_VERSION},
       {"device", backend->device()},
       {"hardware", backend->hardware()}});
  return Serve(options, *backend);
}

}  // namespace
}  // namespace qlinear

int main(int argc, char** argv) {
  using namespace qlinear;
  int exit_code = EXIT_FAILURE;
  const absl::Status status = Catch([&] {
    const ServerOptions options = ParseCommandLine(argc, argv);
    if (options.log_format == "json") LogAsJson();
    exit_code = Run(options);
  });
  if (!status.ok()) Log(Level::kError, "cannot start", {{"cause", MessageOf(status)}});
  return exit_code;
}
