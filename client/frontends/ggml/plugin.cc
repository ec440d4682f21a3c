// libggml-qlinear.so: the device QLINEAR, as ggml sees it.
#include <algorithm>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "client/frontends/ggml/executor.h"
#include "client/frontends/ggml/weights.h"

namespace qlinear::ggml {
namespace {

constexpr const char* kDescription = "linear layers on a qlinear server";

// The scheduler's questions are the first sign of a model that has given the device no weights.
// llama.cpp also makes contexts for models without data, to estimate their memory.
void ExitIfAllIsLocal(const ggml_tensor& source) {
  const bool is_loaded_weight = source.data != nullptr && source.buffer != nullptr &&
                                source.buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
  if (!is_loaded_weight || Weights::Get().HasAny()) return;
  fmt::print(stderr, "qlinear: nothing is remote: name the weights, as in -ot '.={}'\n",
             kDeviceName);
  std::_Exit(EXIT_FAILURE);
}

bool Supports(ggml_backend_dev_t /*device*/, const ggml_tensor* node) {
  Weights& weights = Weights::Get();
  if (WeightOfProduct(node) != nullptr) return true;
  for (const ggml_tensor* source : node->src) {
    if (source == nullptr) continue;
    ExitIfAllIsLocal(*source);
    if (!weights.IsDropped(source)) continue;
    // Taking the node is the way to fail its graph.
    weights.NoteMisuse(*source);
    return true;
  }
  if (!IsView(node)) return ContinuesBlock(node);
  // For NONE, the loader asks where to put a weight, and the scheduler who has one.
  const ggml_tensor* root = node->view_src != nullptr ? node->view_src : node;
  return weights.IsDropped(root);
}

ggml_backend_t NewBackend(ggml_backend_dev_t device, const char* /*parameters*/) {
  static ggml_guid guid = {'q', 'l', 'i', 'n', 'e', 'a', 'r'};
  auto backend = std::make_unique<ggml_backend>(ggml_backend{.guid = &guid, .device = device});
  backend->iface.get_name = [](auto) { return kDeviceName; };
  backend->iface.free = [](ggml_backend_t self) {
    delete static_cast<Executor*>(self->context);
    delete self;
  };
  backend->iface.graph_compute = [](ggml_backend_t self, ggml_cgraph* graph) {
    const auto compute = [&] { static_cast<Executor*>(self->context)->Compute(*graph); };
    return Succeeds(compute) ? GGML_STATUS_SUCCESS : GGML_STATUS_FAILED;
  };
  const bool is_ready = Succeeds([&] {
    Weights::Get().Accept();
    backend->context = new Executor;
  });
  return is_ready ? backend.release() : nullptr;
}

ggml_backend_device_i DeviceInterface() {
  ggml_backend_device_i device{};
  device.get_name = [](auto) { return kDeviceName; };
  device.get_description = [](auto) { return kDescription; };
  device.get_memory = [](auto, size_t* free, size_t* total) { *free = *total = 0; };
  device.get_type = [](auto) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; };
  device.get_props = [](auto, ggml_backend_dev_props* properties) {
    *properties = {
        .name = kDeviceName, .description = kDescription, .type = GGML_BACKEND_DEVICE_TYPE_ACCEL};
#if GGML_BACKEND_API_VERSION >= 3
    properties->caps.mmap_support = true;
#endif
  };
  device.init_backend = NewBackend;
  device.get_buffer_type = [](auto) { return Weights::Get().buffer_type(); };
  device.supports_op = Supports;
  device.supports_buft = [](auto, ggml_backend_buffer_type_t type) {
    return Weights::Get().Owns(type) || ggml_backend_buft_is_host(type);
  };
  return device;
}

ggml_backend_reg_t Register() {
  static ggml_backend_reg registry{.api_version = GGML_BACKEND_API_VERSION};
  static ggml_backend_device device{.iface = DeviceInterface(), .reg = &registry};
  registry.iface.get_name = [](auto) { return kDeviceName; };
  registry.iface.get_device_count = [](auto) -> size_t { return 1; };
  registry.iface.get_device = [](auto, size_t) { return &device; };
  Weights::Get().SetDevice(&device);
  return &registry;
}

}  // namespace
}  // namespace qlinear::ggml

// ggml's structures have changed without a new API version, so only its own version will do.
extern "C" ggml_backend_reg_t ggml_backend_init() {
  const std::string_view running = ggml_version();
  if (running.substr(0, running.find('-')) == QLINEAR_GGML_VERSION)
    return qlinear::ggml::Register();
  fmt::print(stderr,
             "qlinear: this plugin is for ggml {}, not {}: build it with -DQLINEAR_LLAMA_CPP\n",
             QLINEAR_GGML_VERSION, running);
  return nullptr;
}
