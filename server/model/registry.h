#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "base/mutex.h"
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

  // The sole right to change what one name means.
  class Claim {
   public:
    // Fails with ABORTED while another has the name.
    Claim(Registry& registry, std::string name);
    Claim(const Claim&) = delete;
    ~Claim();

    // What the name meant when it was claimed. May be null.
    const ModelHandle& before() const { return before_; }
    // In one step. Null leaves no model of that name.
    void Serve(ModelHandle model);

   private:
    Registry& registry_;
    std::string name_;
    ModelHandle before_;
  };

  ModelHandle Adopt(std::unique_ptr<Model> model);
  // Replaces any model of the same name.
  ModelHandle Put(std::unique_ptr<Model> model);
  // These fail with NOT_FOUND. For Get, an empty name means the only model.
  void Remove(const std::string& name);
  // Unless `fingerprint` is 0, anything but a model that has it is ABORTED.
  ModelHandle Get(const std::string& name, uint64_t fingerprint = 0) const;
  std::vector<ModelHandle> List() const;

 private:
  [[noreturn]] void FailToFind(const std::string& name) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Freeing weights is slow, and the last handle may be dropped by a thread that serves calls.
  ThreadPool reaper_{1};
  mutable Mutex mutex_;
  std::map<std::string, ModelHandle> models_ ABSL_GUARDED_BY(mutex_);
  std::set<std::string> claimed_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace qlinear
