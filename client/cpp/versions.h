// Keeps a client to one version of each model, while replicas may disagree.
#pragma once

#include <absl/status/status.h>

#include <deque>
#include <future>
#include <map>
#include <optional>
#include <string>

#include "base/mutex.h"
#include "client/cpp/replicas.h"

namespace qlinear {

struct Version {
  int64_t loaded_at = 0;
  uint64_t fingerprint = 0;

  // Clients that see the same versions prefer the same one: the greatest.
  auto operator<=>(const Version&) const = default;
};

// Thread-safe. A model goes by the name that its calls give, which may be empty.
class Versions {
 public:
  using Survey = std::shared_future<absl::Status>;

  Versions(const ClientOptions& options, std::deque<Replicas>& shards)
      : options_(options), shards_(shards) {}
  ~Versions();

  // The fingerprint that calls are to ask for, or 0 if any will do. Empty if that takes a survey.
  std::optional<uint64_t> Wanted(const std::string& model);
  // Asks every server, unless that is under way, and chooses. A version that is in use stays.
  Survey StartSurvey(const std::string& model);
  // After a reply. ABORTED if it is not from the weights that were `wanted`.
  absl::Status Confirm(const std::string& model, uint64_t wanted, uint64_t found);
  // After ABORTED: no replica that answered had it.
  void Doubt(const std::string& model, uint64_t wanted);
  // After this client has replaced a model, whose old version it then no longer wants.
  void Forget(const std::string& model);

 private:
  struct Choice {
    uint64_t fingerprint = 0;
    bool in_doubt = false;
    Survey survey;
  };

  void Choose(const std::string& model);
  uint64_t InUse(const std::string& model) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Adopt(const std::string& model, uint64_t fingerprint) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const ClientOptions& options_;
  std::deque<Replicas>& shards_;
  std::stop_source closing_;
  Mutex mutex_;
  std::string only_model_ ABSL_GUARDED_BY(mutex_);  // What the empty name has turned out to mean.
  std::map<std::string, Choice> choices_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace qlinear
