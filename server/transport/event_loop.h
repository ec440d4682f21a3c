// The threads that read requests from both transports, launch them, notice that they have finished,
// and write replies.
//
// One thread does all of that while it can keep up: it spins for a moment after each event, and
// then sleeps in gRPC. Helpers join while the threads at work are busy, and leave when they are
// not.
#pragma once

#include <grpcpp/completion_queue.h>

#include <atomic>
#include <condition_variable>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/mutex.h"
#include "server/engine/engine.h"
#include "server/transport/shm/attachments.h"

namespace qlinear {

struct EventLoopOptions {
  int threads = 1;
  Duration spin{};
};

// Every tag on the queue must be a `Tag`.
class EventLoop {
 public:
  EventLoop(grpc::CompletionQueue& queue, Engine& engine, shm::Attachments& attachments,
            EventLoopOptions options);
  // Shuts the queue down. Every call must have finished.
  ~EventLoop();

  static bool OwnsThisThread();
  // For each message that is read or written.
  static void NoteMessage(size_t bytes);

 private:
  class Pace;

  void Run(bool is_helper);
  bool Turn(Time now, Pace& pace);
  bool Handle(gpr_timespec deadline);
  void Recruit();
  bool Rest(bool is_helper);

  grpc::CompletionQueue& queue_;
  Engine& engine_;
  shm::Attachments& attachments_;
  EventLoopOptions options_;
  std::atomic<bool> shut_down_ = false;
  Mutex mutex_;
  std::condition_variable needed_;
  bool help_wanted_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<int> awake_;  // Changed under the lock.

  std::vector<std::jthread> threads_;
};

}  // namespace qlinear
