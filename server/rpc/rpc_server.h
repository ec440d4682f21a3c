#pragma once

#include <absl/container/flat_hash_map.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/address.h"
#include "server/rpc/event_loop.h"
#include "server/rpc/rpc.h"

namespace qlinear {

// Accepts RPCs from its construction on, and keeps track of the open ones.
class RpcServer {
 public:
  RpcServer(const Context& context, Address address, EventLoopOptions loop);
  ~RpcServer();

  // With the real port, if 0 was asked for.
  const Address& address() const { return address_; }
  int64_t open_rpcs() const;

  void AnnouncePhase();
  // See Rpc::Review.
  void Review(Time stalled);
  // Stops listening, and waits for the open RPCs. Those left at the deadline are cancelled.
  void Drain(Time deadline);

 private:
  void Accept();
  void Start(Rpc& rpc);
  void Forget(Rpc* rpc);
  std::vector<std::shared_ptr<Rpc>> OpenRpcs() const;

  const Context& context_;
  Address address_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;

  mutable std::mutex mutex_;
  std::condition_variable forgotten_;
  int alive_ = 0;  // Those that wait for a caller, too.
  absl::flat_hash_map<Rpc*, std::weak_ptr<Rpc>> open_;
  std::optional<EventLoop> loop_;
};

}  // namespace qlinear
