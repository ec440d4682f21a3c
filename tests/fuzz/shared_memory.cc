// The input is a list of bytes to write into a client's memory: first into valid calls before the
// server sees them, and then over and over from a second thread. Another client must not notice.
#include "kernels/cpu/cpu_backend.h"
#include "server/transport/grpc/library_logs.h"
#include "tests/fuzz/fuzzing.h"
#include "tests/support/local_service.h"
#include "tests/support/ring_client.h"

namespace qlinear::test {
namespace {

// Three bytes make one write: to the start of a ring, or to the first calls' messages and data.
void Scribble(std::string_view writes, const shm::Mapping& mapping) {
  for (; writes.size() >= 3; writes.remove_prefix(3)) {
    const auto place = LoadAs<uint16_t>(writes.data());
    const std::array<size_t, 4> starts{0, offsetof(shm::Control, cancelled) - 64,
                                       sizeof(shm::Control), sizeof(shm::Control) + 5 * kKiB};
    const size_t offset = place / 4 % (place % 4 < 2 ? 256 : 1024);
    *static_cast<volatile uint8_t*>(&mapping.all()[starts[place % 4] + offset]) = writes[2];
  }
}

class Target {
 public:
  ~Target() { server_.Detach(bystander_memory_).IgnoreError(); }

  void Run(std::string_view input) {
    if (input.empty()) return;
    const size_t first = static_cast<uint8_t>(input.front()) % (calls_.size() - 2);
    const std::span<const v1::Call> calls = std::span(calls_).subspan(first, 3);
    input.remove_prefix(1);

    LocalService::Attached attached = server_.Attach();
    const shm::Mapping shared(attached.memory);
    const Descriptor draft = shm::NewMemory();
    RingClient writer(draft);
    for (const v1::Call& call : calls) writer.Send(call);
    const shm::Mapping drafted(draft);
    Scribble(input.substr(0, input.size() / 6 * 3), drafted);
    // The rings come last, so that the server finds whole calls.
    constexpr size_t kUsed = sizeof(shm::Control) + 64 * kKiB;
    std::copy_backward(drafted.all().data(), drafted.all().data() + kUsed,
                       shared.all().data() + kUsed);
    {
      const std::jthread scribbler([&](const std::stop_token& stop) {
        for (; !stop.stop_requested(); std::this_thread::yield()) Scribble(input, shared);
      });
      if (!std::ranges::equal(bystander_.Call(calls), std::span(expected_).subspan(first, 3)))
        std::abort();
    }
    ExpectNoSurprise(server_.Detach(attached));
  }

 private:
  LocalService server_{NewCpuBackend(1), kMoeSample, /*threads=*/1};
  const std::vector<v1::Call> calls_ = MoeCalls();
  LocalService::Attached bystander_memory_ = server_.Attach();
  RingClient bystander_{bystander_memory_.memory};
  const std::vector<std::string> expected_ = bystander_.Call(calls_);
};

}  // namespace
}  // namespace qlinear::test

extern "C" int LLVMFuzzerInitialize(const int* /*argc*/, char*** /*argv*/) {
  qlinear::RouteLibraryLogs();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static qlinear::test::Target target;
  target.Run({data, size});
  return 0;
}
