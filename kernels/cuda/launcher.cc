#include "kernels/cuda/launcher.h"

#include <absl/functional/overload.h>

#include <algorithm>
#include <utility>

namespace qlinear::cuda {
namespace {

constexpr size_t kMaxCopiedInput = 128 * kKiB;

static_assert(kEarlyPatience < std::chrono::nanoseconds(DeliverArguments::kPatienceNanoseconds));

std::span<const std::byte> BytesOf(const InputRows& input) {
  return std::as_bytes(std::span(input.data, input.RowData(input.count)));
}

}  // namespace

void Launcher::Run(const Steps& steps) {
  Prepare(steps, /*is_early=*/false);
  SendAndLaunchRest(steps, launched_);
}

bool Launcher::Expect(const Steps& guess) {
  // Without a product ahead of it, a mixture would read its terms too soon.
  if (guess.stages[0].empty() || guess.input.count > kBatchTile ||
      !Prepare(guess, /*is_early=*/true) || !input_room_)
    return false;
  if (!guess.mixtures.empty()) launched_.Widen(guess.input.count);
  parcel_.MarkAsUnwritten();
  return true;
}

bool Launcher::Deliver(const Steps& steps) {
  if (steps.mixtures.empty()) {
    SendAndLaunchRest(steps, launched_);
    return true;
  }
  delivered_.Compile(steps, scratch_, {input_copy()});
  if (!launched_.Covers(delivered_)) return false;
  SendAndLaunchRest(steps, delivered_);
  return true;
}

bool Launcher::Prepare(const Steps& steps, bool is_early) {
  device_.MakeCurrent();
  parcel_.Clear(stream_);
  // An input that many experts read crosses PCIe only once: in the parcel, if it is small.
  const size_t input_bytes = BytesOf(steps.input).size();
  const bool sends_input = (is_early || steps.stages[0].size() > kMaxCarriedJobs) &&
                           input_bytes > 0 && input_bytes <= kMaxCopiedInput;
  input_room_ = sends_input ? parcel_.Reserve(input_bytes) : std::nullopt;
  Copies copies{.input = input_copy()};
  if (!is_early && input_bytes > kMaxCopiedInput && !steps.routing.empty()) {
    // First, because kernels read it before they wait for the one ahead of them.
    copies.routing = Upload(steps.routing);
    copies.input = Upload(BytesOf(steps.input));
  }
  launched_.Compile(steps, scratch_, copies);

  const size_t most_carried = is_early && !steps.mixtures.empty() ? 0 : kMaxCarriedJobs;
  bool has_all_lists = true;
  lists_.clear();
  for (const Group& group : launched_.groups()) {
    const bool is_listed = CountJobs(group) > most_carried;
    lists_.push_back(is_listed ? parcel_.Reserve(BytesOfJobs(group).size()) : std::nullopt);
    has_all_lists &= lists_.back().has_value() == is_listed;
  }
  is_early_ = is_early;
  parcel_needs_launch_ = parcel_may_be_underway_ = !parcel_.empty();
  next_group_ = 0;
  return has_all_lists;
}

const uint8_t* Launcher::Upload(std::span<const std::byte> bytes) {
  using Word = UploadArguments::Word;
  const auto words = static_cast<unsigned>(CeilDiv(bytes.size(), sizeof(Word)));
  const UploadArguments copy{reinterpret_cast<const Word*>(bytes.data()),
                             scratch_.Take<Word>(words), words};
  Launch(PlanUpload(copy), &copy, /*overlap=*/false);
  return reinterpret_cast<const uint8_t*>(copy.to);
}

const uint8_t* Launcher::input_copy() const {
  return input_room_ ? parcel_.OnDevice(*input_room_) : nullptr;
}

void Launcher::SendAndLaunchRest(const Steps& steps, const Program& program) {
  if (input_room_) parcel_.Write(*input_room_, BytesOf(steps.input));
  for (size_t i = 0; i < lists_.size(); ++i) {
    if (lists_[i]) parcel_.Write(*lists_[i], BytesOfJobs(program.groups()[i]));
  }
  if (!parcel_.empty()) parcel_.Seal();
  while (!has_launched_all()) LaunchNext();
}

void Launcher::LaunchNext() {
  if (has_launched_all()) return;
  device_.MakeCurrent();
  if (std::exchange(parcel_needs_launch_, false)) {
    const DeliverArguments arguments = parcel_.arguments();
    return Launch(PlanDeliver(arguments), &arguments, /*overlap=*/false);
  }
  const Group& group = launched_.groups()[next_group_];
  std::visit(absl::Overload{[&](const auto& some) { LaunchGroup(some, lists_[next_group_]); },
                            [&](const Mixture& mixture) {
                              Launch(PlanMix(mixture), &mixture, /*overlap=*/true);
                            }},
             group);
  ++next_group_;
}

// In one launch, unless the jobs are many and not listed.
template <typename Kind>
void Launcher::LaunchGroup(const Kind& group, const List& list) {
  using Job = decltype(Kind::jobs)::value_type;
  Jobs<Job> jobs{.dropped = is_early_ ? parcel_.arguments().dropped : nullptr,
                 .list_may_be_underway = parcel_may_be_underway_};
  if (list) jobs.listed = reinterpret_cast<const Job*>(parcel_.OnDevice(*list));
  const size_t at_once = list ? group.jobs.size() : kMaxCarriedJobs;
  for (size_t first = 0; first < group.jobs.size(); first += at_once) {
    Kind some = group;
    some.jobs = group.jobs.subspan(first, std::min(at_once, group.jobs.size() - first));
    if (!list) std::ranges::copy(some.jobs, jobs.carried.begin());
    if constexpr (std::is_same_v<Kind, Staging>) {
      Launch(PlanStage(some.jobs, list.has_value()), &jobs, /*overlap=*/true);
    } else {
      Launch(some, jobs, /*overlap=*/true);
      if (list) parcel_may_be_underway_ = false;
    }
  }
}

void Launcher::Launch(const Multiplying& group, const Jobs<ProductJob>& jobs, bool overlap) const {
  const ProductArguments arguments{*group.format, TermsOf(group.operand), jobs};
  const bool follows_parcel = jobs.listed != nullptr || jobs.dropped != nullptr;
  Launch(group.is_gemm ? PlanGemm(*group.format, group.operand, group.jobs,
                                  ChooseGemm(*group.format, group.jobs, device_))
                       : PlanGemv(*group.format, group.operand, group.jobs, follows_parcel,
                                  device_.multiprocessors),
         &arguments, overlap);
}

void Launcher::Launch(const KernelPlan& plan, const void* argument, bool overlap) const {
  cuda::Launch(plan.kernel, plan.shape, argument, stream_, overlap && device_.can_overlap);
}

}  // namespace qlinear::cuda
