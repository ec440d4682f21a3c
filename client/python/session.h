#pragma once

#include <absl/cleanup/cleanup.h>

#include <memory>
#include <optional>
#include <set>
#include <thread>

#include "client/python/conversions.h"
#include "qlinear/client.h"

namespace qlinear::python {

// A client under Python's rules: it never waits with the GIL, hears Ctrl-C, and does not outlive a
// fork. Its methods need the GIL.
class Session {
  // Notes that this thread is in a call, until the result is destroyed.
  auto Visit() {
    return absl::Cleanup(
        [this, entry = visitors_.insert(std::this_thread::get_id())] { visitors_.erase(entry); });
  }

 public:
  using Seconds = std::optional<double>;

  explicit Session(ClientOptions options);
  ~Session() { Close(); }

  // Open calls end with CANCELLED. Waits for other threads to return from them: one that asked for
  // the GIL while Python exits would abort the process.
  void Close();

  // Returns what `call` gives for a client and its options, or raises.
  template <typename Call>
  auto Wait(Seconds timeout, Call call) {
    std::shared_ptr<Client> client = Borrow();
    const auto visit = Visit();
    const std::stop_source interrupt;
    CallOptions options = OptionsFor(timeout);
    options.stop = interrupt.get_token();
    std::optional<nb::python_error> raised;
    options.while_waiting = [&] {
      const nb::gil_scoped_acquire locked;
      if (!raised && PyErr_CheckSignals() != 0) raised.emplace();
      if (raised || client_ == nullptr) interrupt.request_stop();
    };
    auto result = [&] {
      const nb::gil_scoped_release unlocked;
      return call(*std::exchange(client, nullptr), options);
    }();
    if (raised) throw *std::move(raised);
    if (!result.ok()) Raise(result.status());
    return *std::move(result);
  }

  // Starts `call`, which also takes a callback. `done` gets the outputs or the error.
  template <typename Response, typename Call>
  void Start(Seconds timeout, nb::callable done, Call call) {
    std::shared_ptr<Client> client = Borrow();
    const auto visit = Visit();
    const auto finish = [callback = done.release()](absl::StatusOr<Response> response) {
      Deliver(callback,
              [&] { return response.ok() ? ToPython(*response) : ToPython(response.status()); });
    };
    const nb::gil_scoped_release unlocked;
    call(*std::exchange(client, nullptr), OptionsFor(timeout), finish);
  }

 private:
  std::shared_ptr<Client> Borrow() const;
  static CallOptions OptionsFor(Seconds timeout);
  [[noreturn]] static void Raise(const absl::Status& failure);
  // Takes the GIL, and over the reference to the callback.
  static void Deliver(nb::handle callback, const std::function<nb::object()>& outcome);

  std::shared_ptr<Client> client_;
  std::multiset<std::thread::id> visitors_;
};

std::chrono::nanoseconds TimeoutOf(double seconds);

}  // namespace qlinear::python
