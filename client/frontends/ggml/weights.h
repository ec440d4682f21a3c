// The device's memory, and what becomes of the weights that llama.cpp puts there.
//
// Its buffers are host memory, so the CPU uses in place whatever stays local. A remote weight is
// moved to a buffer that has no memory. What is written to it is compared with the server's sample,
// and dropped.
#pragma once

#include <absl/functional/function_ref.h>
#include <ggml-backend-impl.h>

#include <optional>
#include <string>
#include <vector>

#include "base/mutex.h"
#include "client/frontends/environment.h"
#include "client/frontends/gguf_catalog.h"
#include "qlinear/client.h"

namespace qlinear::ggml {

inline constexpr const char* kDeviceName = "QLINEAR";

struct Remote {
  explicit Remote(FrontendOptions chosen);

  const FrontendOptions options;
  Client client;
  const GgufCatalog catalog;
};

// One for the process, since ggml's callbacks for a buffer get nothing else. Thread-safe.
class Weights {
 public:
  static Weights& Get();

  void SetDevice(ggml_backend_dev_t device) { host_type_.device = remote_type_.device = device; }
  ggml_backend_buffer_type_t buffer_type() { return &host_type_; }
  bool Owns(ggml_backend_buffer_type_t type) const {
    return type == &host_type_ || type == &remote_type_;
  }

  // Null unless its products are remote.
  const ServedWeight* Served(const ggml_tensor* tensor) const {
    const bool is_ours = tensor->buffer != nullptr && Owns(tensor->buffer->buft);
    return is_ours ? static_cast<const ServedWeight*>(tensor->extra) : nullptr;
  }
  bool IsDropped(const ggml_tensor* tensor) const { return tensor->buffer == dropped_; }
  bool HasAny();
  // Only once a weight is served.
  Remote& remote() { return *remote_; }

  // After a load: checks the new weights, and says where they are. Throws `Error`.
  void Accept();
  // From then on, ExpectIntact throws.
  void NoteMisuse(const ggml_tensor& dropped);
  void ExpectIntact();

 private:
  struct Placed {
    ggml_backend_buffer_t owner = nullptr;
    const ggml_tensor* tensor = nullptr;
    const ServedWeight* weight = nullptr;  // Also if it is too small.
    bool is_accepted = false;
    bool matches = false;
    int holes = 0;
  };

  Weights();

  static ggml_backend_buffer_t Allocate(ggml_backend_buffer_type_t type, size_t size);
  void Place(ggml_backend_buffer_t buffer, ggml_tensor& tensor);
  void Receive(const ggml_tensor& tensor, std::span<const uint8_t> data);
  void Forget(ggml_backend_buffer_t buffer);
  void Check(std::span<Placed> fresh) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string Describe(std::span<const Placed> fresh);

  ggml_backend_buffer_type host_type_{};
  ggml_backend_buffer_type remote_type_{};
  ggml_backend_buffer_t dropped_ = nullptr;
  std::optional<Remote> remote_;
  Mutex mutex_;
  std::vector<Placed> placed_ ABSL_GUARDED_BY(mutex_);
  std::string misuse_ ABSL_GUARDED_BY(mutex_);
};

// Prints what `work` throws. No exception may reach ggml, which is C.
bool Succeeds(absl::FunctionRef<void()> work);

inline std::span<const uint8_t> BytesOf(const ggml_tensor& tensor) {
  return {static_cast<const uint8_t*>(tensor.data), ggml_nbytes(&tensor)};
}

}  // namespace qlinear::ggml
