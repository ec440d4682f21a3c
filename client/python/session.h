#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <optional>

#include "client/python/conversions.h"
#include "qlinear/client.h"

namespace qlinear::python {

// A client under Python's rules: it never waits with the GIL, hears Ctrl-C, and does not outlive a
// fork. Its methods need the GIL.
class Session {
 public:
  using Seconds = std::optional<double>;

  explicit Session(ClientOptions options);
  ~Session() { Close(); }

  // Open calls end with CANCELLED.
  void Close();
  // For Python's exit. Waits until all calls and callbacks have ended.
  static void CloseAll();

  // Returns what `call` gives for a client and its options, or raises.
  template <typename Call>
  auto Wait(Seconds timeout, Call call) {
    std::shared_ptr<Client> client = Borrow();
    CallOptions options = OptionsFor(timeout);
    options.while_waiting = [this] {
      const nb::gil_scoped_acquire locked;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (client_ == nullptr) Raise(absl::CancelledError("the call was cancelled"));
    };
    std::invoke_result_t<Call, Client&, const CallOptions&> result;
    WithoutGil([&] { result = call(*std::exchange(client, nullptr), options); });
    if (!result.ok()) Raise(result.status());
    return *std::move(result);
  }

  // Starts `call`, which also takes a callback. `done` gets the outputs or the error.
  template <typename Response, typename Call>
  void Start(Seconds timeout, nb::callable done, Call call) {
    std::shared_ptr<Client> client = Borrow();
    const auto finish = [callback = done.release()](absl::StatusOr<Response> response) {
      Deliver(callback,
              [&] { return response.ok() ? ToPython(*response) : ToPython(response.status()); });
    };
    const nb::gil_scoped_release unlocked;
    call(*std::exchange(client, nullptr), OptionsFor(timeout), finish);
  }

  bool AwaitCallback();

 private:
  // Callbacks may run on this thread meanwhile. It raises what a signal's handler raised in one.
  static void WithoutGil(absl::FunctionRef<void()> work);
  std::shared_ptr<Client> Borrow() const;
  static CallOptions OptionsFor(Seconds timeout);
  [[noreturn]] static void Raise(const absl::Status& failure);
  // Takes the GIL, and over the reference to the callback.
  static void Deliver(nb::handle callback, const std::function<nb::object()>& outcome);

  std::shared_ptr<Client> client_;
};

std::chrono::nanoseconds TimeoutOf(double seconds);

}  // namespace qlinear::python
