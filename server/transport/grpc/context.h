#pragma once

#include "base/thread_pool.h"
#include "server/access/access.h"
#include "server/call/account.h"
#include "server/call/service.h"
#include "server/transport/shm/attachments.h"
#include "storage/file.h"

namespace qlinear {

// The parts of a server that its RPCs use.
struct Context : Service {
  Access& access;
  Accounts& accounts;
  shm::Attachments& attachments;
  const Root& model_root;
  Shard shard;
  ThreadPool& loader;  // One thread, so that a load's check of free memory holds.
  ThreadPool& clerk;   // Writes listings, which can be long.
  ThreadPool& porter;  // Handles large messages, which would hold up the event loop.
};

}  // namespace qlinear
