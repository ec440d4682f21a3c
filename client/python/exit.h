// Python ends a daemon thread that asks for the GIL while it exits, and from within C++ that aborts
// the process. So the exit waits until nothing here can ask any more.
#pragma once

namespace qlinear::python {

// Python does not exit while one of these exists.
class Hold {
 public:
  Hold();
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold();

  static bool AnyLeft();
};

// A call from Python. Once that is exiting, it raises SystemExit on the other threads.
class Visit {
 public:
  Visit();

  // On the thread that exits, with the GIL.
  static void RefuseOtherThreads();

 private:
  Hold hold_;
};

}  // namespace qlinear::python
