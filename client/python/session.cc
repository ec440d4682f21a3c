#include "client/python/session.h"

#include <absl/cleanup/cleanup.h>
#include <pthread.h>

#include <mutex>
#include <set>
#include <thread>

#include "base/clock.h"
#include "client/python/exit.h"

namespace qlinear::python {
namespace {

// A child has none of gRPC's threads, and shares its sockets with the parent.
bool forked_after_use = false;
thread_local bool in_callback = false;
thread_local std::exception_ptr* interruption = nullptr;  // Of the innermost WithoutGil.
std::set<Session*> open_sessions;

absl::Status ForkFailure() {
  return absl::FailedPreconditionError(
      "qlinear was in use before this process was forked: create the first client after the fork, "
      "or use multiprocessing's \"spawn\"");
}

struct HeldClient {
  Hold for_callbacks;
  Client client;
};

// A client waits for its callbacks to end, so one of those cannot destroy it.
void Destroy(HeldClient* client) {
  std::unique_ptr<HeldClient> owned(client);
  if (in_callback) std::thread([last = std::move(owned)] {}).detach();
}

}  // namespace

std::chrono::nanoseconds TimeoutOf(double seconds) {
  constexpr double kLongest = 1e8;
  if (!(seconds >= 0)) throw nb::value_error("expected a timeout of 0 seconds or more");
  return FromSeconds(std::min(seconds, kLongest));
}

Session::Session(ClientOptions options) {
  static std::once_flag watching;
  std::call_once(watching,
                 [] { pthread_atfork(nullptr, nullptr, [] { forked_after_use = true; }); });
  if (forked_after_use) Raise(ForkFailure());
  {
    const nb::gil_scoped_release unlocked;
    auto* held = new HeldClient{.client = Client(std::move(options))};
    client_ = {std::shared_ptr<HeldClient>(held, Destroy), &held->client};
  }
  open_sessions.insert(this);
}

void Session::Close() {
  if (open_sessions.erase(this) == 0) return;
  auto last = std::make_unique<std::shared_ptr<Client>>(std::move(client_));
  if (forked_after_use) {
    std::ignore = last.release();  // It would wait for threads that are gone.
    return;
  }
  const Hold hold;
  const nb::gil_scoped_release unlocked;
  last.reset();
}

void Session::CloseAll() {
  Visit::RefuseOtherThreads();
  while (!forked_after_use && Hold::AnyLeft()) {
    while (!open_sessions.empty()) (*open_sessions.begin())->Close();
    const nb::gil_scoped_release unlocked;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

bool Session::AwaitCallback() {
  if (forked_after_use || client_ == nullptr) return false;
  std::shared_ptr<Client> client = client_;
  bool has_run = false;
  WithoutGil([&] { has_run = std::exchange(client, nullptr)->AwaitCallback(); });
  return has_run;
}

void Session::WithoutGil(absl::FunctionRef<void()> work) {
  std::exception_ptr raised;
  {
    const absl::Cleanup restore = [outer = std::exchange(interruption, &raised)] {
      interruption = outer;
    };
    const nb::gil_scoped_release unlocked;
    work();
  }
  if (raised) std::rethrow_exception(raised);
}

std::shared_ptr<Client> Session::Borrow() const {
  if (forked_after_use) Raise(ForkFailure());
  if (client_ == nullptr) Raise(absl::FailedPreconditionError("the client is closed"));
  return client_;
}

CallOptions Session::OptionsFor(Seconds timeout) {
  return {.timeout = timeout ? std::optional(TimeoutOf(*timeout)) : std::nullopt};
}

void Session::Raise(const absl::Status& failure) {
  const nb::object error = ToPython(failure);
  PyErr_SetObject(error.type().ptr(), error.ptr());
  throw nb::python_error();
}

void Session::Deliver(nb::handle callback, const std::function<nb::object()>& outcome) {
  const nb::gil_scoped_acquire locked;
  const bool outer = std::exchange(in_callback, true);
  try {
    const nb::object done = nb::steal(callback);
    const nb::object result = outcome();
    try {
      done(result);
    } catch (const nb::python_error&) {
      if (interruption == nullptr) throw;
      *interruption = std::current_exception();
      done(result);  // Its future may still be open.
    }
  } catch (nb::python_error& error) {
    error.discard_as_unraisable("a callback of qlinear");
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    PyErr_WriteUnraisable(nullptr);
  }
  in_callback = outer;
}

}  // namespace qlinear::python
