#include "client/python/exit.h"

#include <nanobind/nanobind.h>

#include <atomic>
#include <optional>
#include <thread>

namespace qlinear::python {
namespace {

std::atomic<int> holds = 0;
std::optional<std::thread::id> exiting_thread;

}  // namespace

Hold::Hold() { ++holds; }

Hold::~Hold() { --holds; }

bool Hold::AnyLeft() { return holds > 0; }

Visit::Visit() {
  if (!exiting_thread || exiting_thread == std::this_thread::get_id()) return;
  PyErr_SetNone(PyExc_SystemExit);
  throw nanobind::python_error();
}

void Visit::RefuseOtherThreads() { exiting_thread = std::this_thread::get_id(); }

}  // namespace qlinear::python
