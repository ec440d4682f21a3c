#include "client/cpp/versions.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "client/cpp/survey.h"

namespace qlinear {
namespace {

std::string Hex(uint64_t fingerprint) { return fmt::format("{:016x}", fingerprint); }

uint64_t FingerprintOf(const Sighting& sighting) { return sighting.listing.origin().fingerprint(); }

// Those that every shard has, the preferred one last.
std::set<Version> WholeVersions(const std::vector<Sighting>& sightings, size_t shards) {
  std::map<uint64_t, std::set<size_t>> holders;
  for (const Sighting& sighting : sightings) {
    if (sighting.status.ok()) holders[FingerprintOf(sighting)].insert(sighting.shard);
  }
  std::set<Version> versions;
  for (const Sighting& sighting : sightings) {
    if (holders[FingerprintOf(sighting)].size() == shards)
      versions.insert({sighting.listing.loaded_at(), FingerprintOf(sighting)});
  }
  return versions;
}

// A refusal says more than a silence.
absl::Status WhyNoVersion(const std::vector<Sighting>& sightings, size_t shards) {
  std::vector<absl::Status> best(shards, absl::UnavailableError(""));
  for (const Sighting& sighting : sightings) {
    absl::Status& so_far = best[sighting.shard];
    if (sighting.status.ok() || absl::IsUnavailable(so_far)) so_far = sighting.status;
  }
  const auto failed = std::ranges::find_if_not(best, &absl::Status::ok);
  return failed != best.end()
             ? *failed
             : absl::UnavailableError("the shards have different weights or load options");
}

void WarnOfDisagreement(const std::vector<Sighting>& sightings, const std::string& model,
                        uint64_t chosen) {
  std::vector<std::string> others;
  for (const Sighting& sighting : sightings) {
    if (sighting.status.ok() && FingerprintOf(sighting) != chosen)
      others.push_back(fmt::format("{} has {}", sighting.address, Hex(FingerprintOf(sighting))));
  }
  if (others.empty()) return;
  Log(Level::kWarning, "qlinear's replicas disagree",
      {{"model", model},
       {"using", Hex(chosen)},
       {"others", fmt::to_string(fmt::join(others, ", "))}});
}

}  // namespace

Versions::~Versions() {
  closing_.request_stop();
  // The surveys still use the map.
  std::vector<Survey> running;
  {
    const Lock lock(mutex_);
    for (const auto& [model, choice] : choices_) running.push_back(choice.survey);
  }
  for (const Survey& survey : running) {
    if (survey.valid()) survey.wait();
  }
}

std::optional<uint64_t> Versions::Wanted(const std::string& model) {
  if (!options_.pin && std::ranges::none_of(shards_, &Replicas::several)) return 0;
  const Lock lock(mutex_);
  const auto found = choices_.find(model);
  if (found == choices_.end() || found->second.fingerprint == 0 || found->second.in_doubt)
    return std::nullopt;
  return found->second.fingerprint;
}

Versions::Survey Versions::StartSurvey(const std::string& model) {
  const Lock lock(mutex_);
  Survey& survey = choices_[model].survey;
  if (!survey.valid() || IsReady(survey)) {
    survey =
        std::async(std::launch::async, [this, model] { return Catch([&] { Choose(model); }); });
  }
  return survey;
}

void Versions::Choose(const std::string& model) {
  const std::vector<Sighting> sightings =
      SurveyServers(options_, shards_, model, closing_.get_token());
  const std::set<Version> versions = WholeVersions(sightings, shards_.size());
  const auto answer = std::ranges::find_if(sightings, &absl::Status::ok, &Sighting::status);

  const Lock lock(mutex_);
  if (model.empty() && answer != sightings.end()) only_model_ = answer->listing.model();
  uint64_t chosen = InUse(model);
  if (std::ranges::find(versions, chosen, &Version::fingerprint) == versions.end()) {
    if (options_.pin && chosen != 0) {
      for (const Sighting& sighting : sightings) {
        if (absl::IsUnavailable(sighting.status)) ThrowIfError(sighting.status);
      }
      Fail(Code::kFailedPrecondition,
           "this client is pinned to the weights {}, which the servers no longer have",
           Hex(chosen));
    }
    if (versions.empty()) ThrowIfError(WhyNoVersion(sightings, shards_.size()));
    chosen = versions.rbegin()->fingerprint;
  }
  if (chosen != choices_[model].fingerprint)
    WarnOfDisagreement(sightings, answer->listing.model(), chosen);
  Adopt(model, chosen);
}

absl::Status Versions::Confirm(const std::string& model, uint64_t wanted, uint64_t found) {
  if (wanted != 0)
    return found == wanted ? absl::OkStatus() : absl::AbortedError("the weights have changed");
  // For when more replicas come.
  const Lock lock(mutex_);
  choices_[model].fingerprint = found;
  return absl::OkStatus();
}

void Versions::Doubt(const std::string& model, uint64_t wanted) {
  const Lock lock(mutex_);
  if (Choice& choice = choices_[model]; choice.fingerprint == wanted) choice.in_doubt = true;
}

void Versions::Forget(const std::string& model) {
  if (options_.pin) return;
  const Lock lock(mutex_);
  choices_[model].fingerprint = choices_[""].fingerprint = 0;
}

uint64_t Versions::InUse(const std::string& model) {
  if (model.empty() || model == only_model_) {
    const uint64_t named = choices_[only_model_].fingerprint;
    if (choices_[model].fingerprint == 0) return named != 0 ? named : choices_[""].fingerprint;
  }
  return choices_[model].fingerprint;
}

void Versions::Adopt(const std::string& model, uint64_t fingerprint) {
  Choice& choice = choices_[model];
  if (choice.fingerprint != 0 && choice.fingerprint != fingerprint) {
    Log(Level::kWarning, "qlinear's weights have changed",
        {{"model", model.empty() ? only_model_ : model},
         {"from", Hex(choice.fingerprint)},
         {"to", Hex(fingerprint)}});
  }
  choice.fingerprint = fingerprint;
  choice.in_doubt = false;
}

}  // namespace qlinear
