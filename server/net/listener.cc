#include "server/net/listener.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <utility>

#include "base/error.h"
#include "base/log.h"

namespace qlinear {
namespace {

using namespace std::chrono_literals;

// A stranger can send little more than its limit in this time.
constexpr Duration kWeighEvery = 10ms;
constexpr Duration kRecheckEvery = 1s;

}  // namespace

Listener::Listener(ListenerOptions options)
    : options_(std::move(options)),
      socket_(Listen(options_.address, options_.both_families)),
      connections_(options_.max_connections) {}

void Listener::Start(Serve serve) {
  thread_ = std::jthread([this, serve = std::move(serve)](const std::stop_token& stop) {
    const absl::Status status = Catch([&] { Run(stop, serve); });
    if (!stop.stop_requested()) options_.on_death(status);
  });
}

void Listener::Stop() {
  if (!socket_) return;
  thread_.request_stop();
  shutdown(socket_.get(), SHUT_RDWR);  // Wakes the thread.
  thread_ = {};
  if (address().is_unix()) unlink(address().socket_path.c_str());
  socket_ = Descriptor();
}

void Listener::Run(const std::stop_token& stop, const Serve& serve) {
  bool has_strangers = false;
  for (Time weighed, rechecked; !stop.stop_requested();) {
    pollfd waiting{.fd = socket_.get(), .events = POLLIN};
    if (poll(&waiting, 1, (has_strangers ? kWeighEvery : kRecheckEvery) / 1ms) > 0) {
      if (!AcceptOne(serve)) std::this_thread::sleep_for(kWeighEvery);
      has_strangers = true;
    }
    const Time now = Clock::now();
    if (now - rechecked >= kRecheckEvery) {
      rechecked = now;
      connections_.RecheckTrusted();
    }
    if (now - weighed >= kWeighEvery) {
      weighed = now;
      has_strangers = connections_.WeighStrangers();
    }
  }
}

// False if the connection has to wait.
bool Listener::AcceptOne(const Serve& serve) {
  if (!connections_.MakeRoom(CountWaiting(socket_))) return false;
  const absl::Status status = Catch([&] {
    std::optional<Accepted> connection = Accept(socket_);
    if (connection && connections_.Add(*connection)) serve(std::move(connection->socket));
  });
  if (absl::IsUnavailable(status)) ThrowIfError(status);
  if (!std::exchange(short_of_descriptors_, !status.ok()) && !status.ok()) {
    Log(Level::kWarning, "cannot accept for now", {{"cause", MessageOf(status)}});
  }
  return status.ok();
}

}  // namespace qlinear
