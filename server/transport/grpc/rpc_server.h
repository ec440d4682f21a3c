#pragma once

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server.h>

#include <condition_variable>
#include <memory>
#include <optional>

#include "base/mutex.h"
#include "server/net/listener.h"
#include "server/transport/event_loop.h"
#include "server/transport/grpc/open_rpcs.h"

namespace qlinear {

// Accepts RPCs from its construction on, and keeps track of the open ones.
class RpcServer {
 public:
  RpcServer(const Context& context, ListenerOptions listener, EventLoopOptions loop);
  ~RpcServer();

  const Address& address() const { return listener_.address(); }
  int64_t open_rpcs() const { return open_.member_count(); }

  void AnnouncePhase();
  // See Rpc::Review.
  void Review(Time stalled);
  // Stops listening, and waits for the open RPCs. Those left at the deadline are cancelled.
  void Drain(Time deadline);

 private:
  void Accept();
  void Start(Rpc& rpc);
  void Vouch(const Rpc& rpc);
  void Expel(Rpc& guest);
  void Forget(Rpc* rpc);

  const Context& context_;
  Listener listener_;
  OpenRpcs open_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;

  Mutex mutex_;
  std::condition_variable forgotten_;
  int alive_ ABSL_GUARDED_BY(mutex_) = 0;  // Those that wait for a caller, too.
  std::optional<EventLoop> loop_;
};

}  // namespace qlinear
