#include "client/frontends/ggml/weights.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "base/arithmetic.h"
#include "base/error.h"

namespace qlinear::ggml {
namespace {

v1::ListLayersResponse ListTensors(Client& client, const FrontendOptions& options) {
  auto listing = client.ListTensors(options.model);
  if (listing.ok()) return *std::move(listing);
  Fail(listing.status().code(), "cannot list the model at {}: {}",
       fmt::join(options.client.shards, " "), MessageOf(listing.status()));
}

// Calls `apply` with the address and the length of the pages that lie wholly in `bytes`.
void ForInnerPages(std::span<const uint8_t> bytes, const auto& apply) {
  const size_t page = getpagesize();
  const size_t skipped = -reinterpret_cast<uintptr_t>(bytes.data()) % page;
  if (bytes.size() < skipped + page) return;
  apply(const_cast<uint8_t*>(bytes.data()) + skipped, (bytes.size() - skipped) / page * page);
}

bool HasShapeOf(const v1::StoredTensor& stored, const ggml_tensor& tensor) {
  const auto& shape = stored.shape();
  return shape.size() <= GGML_MAX_DIMS && std::equal(shape.rbegin(), shape.rend(), tensor.ne);
}

}  // namespace

bool Succeeds(absl::FunctionRef<void()> work) {
  const absl::Status status = Catch(work);
  // Not ggml's log, most of which llama.cpp's programs hide.
  if (!status.ok()) fmt::print(stderr, "qlinear: {}\n", Printable(MessageOf(status)));
  return status.ok();
}

Remote::Remote(FrontendOptions chosen)
    : options(std::move(chosen)), client(options.client), catalog(ListTensors(client, options)) {}

Weights& Weights::Get() {
  static auto* const weights = new Weights;  // Models may be freed after static objects are.
  return *weights;
}

Weights::Weights() {
  host_type_.iface.get_name = [](auto) { return kDeviceName; };
  host_type_.iface.alloc_buffer = Allocate;
  host_type_.iface.get_alignment = [](auto) -> size_t { return 64; };
  remote_type_ = host_type_;
  host_type_.iface.is_host = [](auto) { return true; };

  ggml_backend_buffer_i without_memory{};
  without_memory.set_tensor = [](auto, ggml_tensor* tensor, const void* data, size_t, size_t size) {
    Get().Receive(*tensor, {static_cast<const uint8_t*>(data), size});
  };
  without_memory.get_tensor = [](auto, const ggml_tensor* tensor, void* data, size_t, size_t size) {
    Get().NoteMisuse(*tensor);
    std::memset(data, 0, size);
  };
  dropped_ = ggml_backend_buffer_init(&remote_type_, without_memory, nullptr, 0);
  dropped_->usage = GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
}

// Of the host's type even when asked for the other, as for the adapter of a remote weight.
ggml_backend_buffer_t Weights::Allocate(ggml_backend_buffer_type_t /*type*/, size_t size) {
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  ggml_backend_buffer_t buffer = ggml_backend_cpu_buffer_from_ptr(memory, size);
  buffer->buft = Get().buffer_type();
  buffer->iface.init_tensor = [](ggml_backend_buffer_t owner, ggml_tensor* tensor) {
    if (owner->usage == GGML_BACKEND_BUFFER_USAGE_COMPUTE || tensor->view_src != nullptr)
      return GGML_STATUS_SUCCESS;
    return Succeeds([&] { Get().Place(owner, *tensor); }) ? GGML_STATUS_SUCCESS
                                                          : GGML_STATUS_FAILED;
  };
  buffer->iface.free_buffer = [](ggml_backend_buffer_t owner) {
    Get().Forget(owner);
    munmap(owner->context, owner->size);
  };
  return buffer;
}

void Weights::Place(ggml_backend_buffer_t buffer, ggml_tensor& tensor) {
  const Lock lock(mutex_);
  if (!remote_) remote_.emplace(OptionsFromEnvironment());
  const ServedWeight* weight = remote_->catalog.Find(tensor.name);
  placed_.push_back({buffer, &tensor, weight});
  if (weight == nullptr || weight->placement == Placement::kTooSmall) return;
  tensor.extra = const_cast<ServedWeight*>(weight);
  if (weight->placement != Placement::kRemote) return;
  tensor.buffer = dropped_;
  // Neither huge pages nor --mlock can then make it resident.
  ForInnerPages(BytesOf(tensor), [](void* at, size_t size) { mprotect(at, size, PROT_NONE); });
}

void Weights::Receive(const ggml_tensor& tensor, std::span<const uint8_t> data) {
  const Lock lock(mutex_);
  const auto placed = std::ranges::find(placed_, &tensor, &Placed::tensor);
  if (placed == placed_.end()) return;
  placed->matches = HasSampleOf(*placed->weight->stored, data);
  placed->holes = HoleLabel::CountIn(data);
  // This is llama.cpp's mapping of the file, which it has made resident, or its staging buffer.
  ForInnerPages(data, [](void* at, size_t size) { madvise(at, size, MADV_DONTNEED); });
}

void Weights::Forget(ggml_backend_buffer_t buffer) {
  const Lock lock(mutex_);
  std::erase_if(placed_, [&](const Placed& placed) { return placed.owner == buffer; });
  if (placed_.empty()) misuse_.clear();
}

bool Weights::HasAny() {
  const Lock lock(mutex_);
  return !placed_.empty();
}

void Weights::Accept() {
  const Lock lock(mutex_);
  const std::span fresh(std::ranges::find(placed_, false, &Placed::is_accepted), placed_.end());
  if (fresh.empty()) return;
  Check(fresh);
  for (Placed& placed : fresh) placed.is_accepted = true;
  fmt::print(stderr, "qlinear: {}\n", Describe(fresh));
}

void Weights::Check(std::span<Placed> fresh) {
  const std::string model = Quoted(remote_->catalog.listing().model());
  int holes = 0;
  for (const Placed& placed : fresh) {
    const ggml_tensor& tensor = *placed.tensor;
    const std::string name = Quoted(tensor.name);
    holes = std::max(holes, placed.holes);
    Require(IsDropped(&tensor) || HoleLabel::CountIn(BytesOf(tensor)) == 0,
            "neither this slim file nor the server's model {} has {}", model, name);
    if (Served(&tensor) == nullptr) continue;
    const v1::StoredTensor& stored = *placed.weight->stored;
    const bool matches = IsDropped(&tensor) ? placed.matches : HasSampleOf(stored, BytesOf(tensor));
    Require(matches && HasShapeOf(stored, tensor),
            "the server's model {} is another checkpoint: its {} differs", model, name);
  }
  const auto filled = std::ranges::count_if(fresh, &Placed::holes);
  Require(filled >= holes, "this slim file lacks {} tensors that are not remote: use -ot '.={}'",
          holes - filled, kDeviceName);
  Require(std::ranges::any_of(placed_, [&](const Placed& one) { return Served(one.tensor); }),
          "nothing is remote: the server's model {} has none of the {} tensors that -ot names",
          model, placed_.size());
}

std::string Weights::Describe(std::span<const Placed> fresh) {
  const GgufCatalog& catalog = remote_->catalog;
  int64_t remote = 0;
  int64_t remote_bytes = 0;
  int64_t unnamed = std::ssize(catalog.weights());
  std::map<std::string, int64_t> local;
  for (const Placed& placed : fresh) {
    if (placed.weight == nullptr) {
      ++local[ggml_n_dims(placed.tensor) == 1 ? "vectors" : "that the server lacks"];
      continue;
    }
    --unnamed;
    if (placed.weight->placement == Placement::kBoth) ++local["also read in other ways"];
    if (placed.weight->placement == Placement::kTooSmall) {
      ++local["too small for a call"];
      continue;
    }
    ++remote;
    remote_bytes += placed.weight->stored->bytes();
  }
  if (unnamed > 0) local["of the server's that -ot does not name"] = unnamed;

  const auto& layers = catalog.listing().layers();
  std::string line = fmt::format(
      "{} tensors ({:.1f} MiB) are remote, in {} at {}{}", remote,
      static_cast<double>(remote_bytes) / kMiB, Quoted(catalog.listing().model()),
      Printable(fmt::to_string(fmt::join(remote_->options.client.shards, " "))),
      std::ranges::any_of(layers, &v1::LayerInfo::quantization_error) ? ", quantized there" : "");
  for (const char* joint = "; local: "; const auto& [why, count] : local)
    line += fmt::format("{}{} {}", std::exchange(joint, ", "), count, why);
  return line;
}

void Weights::NoteMisuse(const ggml_tensor& dropped) {
  const Lock lock(mutex_);
  misuse_ = dropped.name;
}

void Weights::ExpectIntact() {
  const Lock lock(mutex_);
  Require(misuse_.empty(), "this model does more with {} than multiply by it: leave it out of -ot",
          Quoted(misuse_));
}

}  // namespace qlinear::ggml
