#pragma once

#include <future>
#include <thread>

#include "server/model/loader.h"
#include "server/transport/shm/attachments.h"
#include "tests/support/files.h"

namespace qlinear::test {

// All of a server but gRPC, in this process, with threads that poll. It serves one sample as "m".
class LocalService {
 public:
  struct Attached {
    Descriptor memory;
    std::weak_ptr<shm::Attachment> handle;
    std::future<absl::Status> end;
  };

  LocalService(std::unique_ptr<Backend> backend, const char* sample, int threads)
      : backend_(std::move(backend)) {
    registry_.Put(LoadModel({.name = "m", .path = ModelOf(sample)}, *backend_));
    for (int i = 0; i < threads; ++i) {
      pollers_.emplace_back([this](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
          const bool had_requests = attachments_.Poll();
          if (!engine_.Poll() && !had_requests) std::this_thread::yield();
        }
      });
    }
  }

  const Service& service() const { return service_; }
  shm::Attachments& attachments() { return attachments_; }

  // Each must be detached.
  Attached Attach() {
    const auto ended = std::make_shared<std::promise<absl::Status>>();
    Attached client{.memory = shm::NewMemory(), .end = ended->get_future()};
    client.handle = attachments_.Attach(
        attachments_.Reserve(), client.memory,
        {.account = accounts_.Of(""),
         .wake = [] {},
         .on_end = [ended](absl::Status why) { ended->set_value(std::move(why)); }});
    return client;
  }

  // Returns why it ended, which is CANCELLED unless the server had a reason of its own.
  absl::Status Detach(Attached& client) {
    attachments_.Detach(client.handle, absl::CancelledError(""));
    return client.end.get();
  }

 private:
  std::unique_ptr<Backend> backend_;
  std::atomic<Phase> phase_ = Phase::kServing;
  Budget budget_{"the server", 2048 * kMiB};
  Metrics metrics_{*backend_, {}};
  Registry registry_;
  Engine engine_{*backend_, {.lanes = 2, .bulk_lanes = 1}};
  const Service service_{*backend_, registry_, engine_, metrics_, budget_, phase_};
  Accounts accounts_{budget_};
  shm::Attachments attachments_{service_, /*offered=*/true};
  std::vector<std::jthread> pollers_;
};

}  // namespace qlinear::test
