#include "server/model/registry.h"

#include <fmt/ranges.h>

#include <utility>

#include "base/error.h"

namespace qlinear {

Registry::Claim::Claim(Registry& registry, std::string name)
    : registry_(registry), name_(std::move(name)) {
  const Lock lock(registry.mutex_);
  if (!registry.claimed_.insert(name_).second) {
    Fail(Code::kAborted, "another call is changing the model {}", Quoted(name_));
  }
  if (const auto found = registry.models_.find(name_); found != registry.models_.end())
    before_ = found->second;
}

Registry::Claim::~Claim() {
  const Lock lock(registry_.mutex_);
  registry_.claimed_.erase(name_);
}

void Registry::Claim::Serve(ModelHandle model) {
  const Lock lock(registry_.mutex_);
  auto& models = registry_.models_;
  models.erase(name_);
  if (model == nullptr) return;
  if (models.size() == kMaxModels)
    Fail(Code::kResourceExhausted, "the limit is {} models", kMaxModels);
  models[name_] = std::move(model);
}

ModelHandle Registry::Adopt(std::unique_ptr<Model> model) {
  return {model.release(), [this](const Model* unused) {
            reaper_.Post([unused] { std::default_delete<const Model>()(unused); });
          }};
}

ModelHandle Registry::Put(std::unique_ptr<Model> model) {
  ModelHandle handle = Adopt(std::move(model));
  Claim(*this, handle->name()).Serve(handle);
  return handle;
}

void Registry::Remove(const std::string& name) {
  Claim claim(*this, name);
  if (claim.before() != nullptr) return claim.Serve(nullptr);
  const Lock lock(mutex_);
  FailToFind(name);
}

ModelHandle Registry::Get(const std::string& name, uint64_t fingerprint) const {
  const Lock lock(mutex_);
  const auto found = name.empty() && models_.size() == 1 ? models_.begin() : models_.find(name);
  if (fingerprint != 0 && (found == models_.end() || found->second->fingerprint() != fingerprint)) {
    Fail(Code::kAborted, "the server has no model {} with the fingerprint {:016x}", Quoted(name),
         fingerprint);
  }
  if (found == models_.end()) FailToFind(name);
  return found->second;
}

std::vector<ModelHandle> Registry::List() const {
  const Lock lock(mutex_);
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
