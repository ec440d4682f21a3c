#include "client/cpp/replicas.h"

#include <absl/strings/str_split.h>

#include <thread>

#include "base/address.h"
#include "base/error.h"

namespace qlinear {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLookupInterval = 3s;

std::vector<std::string> AskDns(const std::string& name) {
  std::vector<std::string> addresses;
  Catch([&] {
    for (const Address& address : Address::ResolveAll(name))
      addresses.push_back(address.ToString());
  }).IgnoreError();
  return addresses;
}

enum class Health : uint8_t { kFailed, kSilent, kConnecting, kReady };

// Asking for its state also makes an idle channel connect.
Health HealthOf(Link& link, Traffic traffic, Time now) {
  const grpc_connectivity_state state = link.channel(traffic)->GetState(/*try_to_connect=*/true);
  if (now < link.failed_until.load() || state == GRPC_CHANNEL_TRANSIENT_FAILURE)
    return Health::kFailed;
  if (now < link.silent_until.load()) return Health::kSilent;
  return state == GRPC_CHANNEL_READY ? Health::kReady : Health::kConnecting;
}

bool Lacks(const Link& link, uint64_t fingerprint, Time now) {
  const auto found = link.lacks_until.find(fingerprint);
  return found != link.lacks_until.end() && now < found->second;
}

}  // namespace

Replicas::Replicas(const ClientOptions& options, const std::string& names) : options_(options) {
  const std::vector<std::string> list = absl::StrSplit(names, ',');
  look_up_ = [list, resolve = options.resolve ? options.resolve : AskDns] {
    std::vector<Endpoint> found;
    for (const std::string& name : list) {
      for (const std::string& address : resolve(name)) found.emplace_back(name, address);
    }
    return found;
  };
  std::vector<Endpoint> first = look_up_();
  const auto is_literal = [](const Endpoint& endpoint) {
    return endpoint.first == endpoint.second;
  };
  const bool fixed = first.size() == list.size() && std::ranges::all_of(first, is_literal);
  next_lookup_ = fixed ? Time::max() : Clock::now() + kLookupInterval;
  // gRPC then tries the name too, and says what is wrong with it.
  if (first.empty()) first.emplace_back(list.front(), list.front());
  Adopt(first);
}

std::shared_ptr<Link> Replicas::Pick(Traffic traffic, uint64_t fingerprint) {
  const Time now = Clock::now();
  const Lock lock(mutex_);
  Refresh(now);
  if (links_.size() == 1) return links_.begin()->second;
  std::shared_ptr<Link> best;
  using Score = std::tuple<bool, bool, Health, uint64_t>;
  Score best_score;
  for (const auto& [endpoint, link] : links_) {
    const Health health = HealthOf(*link, traffic, now);
    const Score score{health != Health::kFailed, !Lacks(*link, fingerprint, now), health,
                      random_()};
    if (score >= best_score) std::tie(best, best_score) = std::pair(link, score);
  }
  return best;
}

void Replicas::LookUp() {
  const std::vector<Endpoint> found = look_up_();
  const Lock lock(mutex_);
  Adopt(found);
}

std::vector<std::shared_ptr<Link>> Replicas::All() {
  const Lock lock(mutex_);
  Refresh(Clock::now());
  std::vector<std::shared_ptr<Link>> all;
  all.reserve(links_.size());
  for (const auto& [endpoint, link] : links_) all.push_back(link);
  return all;
}

bool Replicas::NoteFailure(Link& link, Code code, Traffic traffic, uint64_t fingerprint) {
  const Time now = Clock::now();
  const Lock lock(mutex_);
  if (code == Code::kUnavailable) {
    link.failed_until = now + 250ms;
    return std::ranges::any_of(
        links_, [&](const auto& entry) { return entry.second->failed_until.load() <= now; });
  }
  if (code != Code::kAborted || fingerprint == 0) return false;
  std::erase_if(link.lacks_until, [&](const auto& lack) { return lack.second <= now; });
  link.lacks_until[fingerprint] = now + 3s;
  return std::ranges::any_of(links_, [&](const auto& entry) {
    Link& other = *entry.second;
    return HealthOf(other, traffic, now) != Health::kFailed && !Lacks(other, fingerprint, now);
  });
}

void Replicas::Refresh(Time now) {
  if (lookup_.valid()) {
    if (IsReady(lookup_)) Adopt(lookup_.get());
  } else if (now >= next_lookup_) {
    next_lookup_ = now + kLookupInterval;
    std::packaged_task<std::vector<Endpoint>()> task(look_up_);
    lookup_ = task.get_future();
    std::thread(std::move(task)).detach();  // A lookup cannot be cancelled, and may take long.
  }
}

// While DNS has no answer, the old replicas stay.
void Replicas::Adopt(const std::vector<Endpoint>& found) {
  if (found.empty()) return;
  std::erase_if(links_, [&](const auto& entry) {
    return std::ranges::find(found, entry.first) == found.end();
  });
  for (const Endpoint& endpoint : found) {
    const auto connect = [&] { return Connect(options_, endpoint.first, endpoint.second); };
    if (std::shared_ptr<Link>& link = links_[endpoint]; link == nullptr)
      link = std::make_shared<Link>(endpoint.second, std::array{connect(), connect()});
  }
  several_ = links_.size() > 1;
}

}  // namespace qlinear
