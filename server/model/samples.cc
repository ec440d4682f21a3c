#include "server/model/samples.h"

#include <absl/container/flat_hash_map.h>

#include "base/sample.h"
#include "base/thread_pool.h"
#include "server/checkpoint/checkpoint.h"

namespace qlinear {

std::vector<SampledTensor> SampleTensors(const Checkpoint& checkpoint,
                                         std::span<const StoredLayer* const> served, int threads) {
  absl::flat_hash_map<std::string_view, std::vector<int>> layers_of;
  for (int i = 0; const StoredLayer* layer : served) {
    for (const auto& [suffix, tensor] : layer->tensors.all()) layers_of[tensor.name].push_back(i);
    ++i;
  }
  std::vector<const Tensor*> sources;
  std::vector<SampledTensor> sampled;
  for (const auto& [name, tensor] : checkpoint.tensors()) {
    sources.push_back(&tensor);
    sampled.push_back({.name = ValidUtf8(name),
                       .dtype = ValidUtf8(tensor.dtype),
                       .shape = tensor.shape,
                       .file = ValidUtf8(tensor.file->path().filename().string()),
                       .offset = tensor.offset,
                       .bytes = tensor.bytes,
                       .layers = std::move(layers_of[name])});
  }
  ThreadPool(threads - 1).ParallelFor(std::ssize(sources), [&](int64_t i) {
    const Tensor& tensor = *sources[i];
    sampled[i].sample = TakeSample(
        tensor.bytes, SampleSize(tensor.shape, tensor.bytes),
        [&](int64_t at, std::span<uint8_t> to) { tensor.file->Read(tensor.offset + at, to); });
  });
  return sampled;
}

}  // namespace qlinear
