#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "server/model/model.h"

namespace qlinear {

// A handle keeps its model's weights alive, also after the model is unloaded or replaced. It must
// not outlive the registry.
using ModelHandle = std::shared_ptr<const Model>;

// The models that are being served. Thread-safe.
class Registry {
 public:
  static constexpr size_t kMaxModels = 256;

  // Replaces any model of the same name in one step.
  ModelHandle Put(std::unique_ptr<Model> model);
  // These fail with NOT_FOUND. For Get, an empty name means the only model.
  void Remove(const std::string& name);
  ModelHandle Get(const std::string& name) const;
  std::vector<ModelHandle> List() const;

 private:
  [[noreturn]] void FailToFind(const std::string& name) const;

  // Freeing weights is slow, and the last handle may be dropped by a thread that serves calls.
  ThreadPool reaper_{1};
  mutable std::mutex mutex_;
  std::map<std::string, ModelHandle> models_;
};

}  // namespace qlinear
