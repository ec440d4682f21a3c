#include "server/model/registry.h"

#include <fmt/ranges.h>

#include <utility>

#include "base/error.h"

namespace qlinear {

ModelHandle Registry::Put(std::unique_ptr<Model> model) {
  ModelHandle handle(model.release(), [this](const Model* unused) {
    reaper_.Post([unused] { std::default_delete<const Model>()(unused); });
  });
  const std::lock_guard lock(mutex_);
  if (models_.size() == kMaxModels && !models_.contains(handle->name())) {
    Fail(Code::kResourceExhausted, "the limit is {} models", kMaxModels);
  }
  models_[handle->name()] = handle;
  return handle;
}

void Registry::Remove(const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (models_.erase(name) == 0) FailToFind(name);
}

ModelHandle Registry::Get(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  if (name.empty() && models_.size() == 1) return models_.begin()->second;
  const auto found = models_.find(name);
  if (found == models_.end()) FailToFind(name);
  return found->second;
}

std::vector<ModelHandle> Registry::List() const {
  const std::lock_guard lock(mutex_);
  std::vector<ModelHandle> models;
  models.reserve(models_.size());
  for (const auto& [name, model] : models_) models.push_back(model);
  return models;
}

void Registry::FailToFind(const std::string& name) const {
  constexpr size_t kMostNamed = 16;
  std::vector<std::string_view> names;
  for (const auto& [other, model] : models_) {
    if (names.size() < kMostNamed) names.push_back(other);
  }
  if (name.empty() && !names.empty())
    Fail(Code::kInvalidArgument, "name a model: one of {}", names);
  Fail(Code::kNotFound, "no model {} is loaded; the server has {}", Quoted(name), names);
}

}  // namespace qlinear
