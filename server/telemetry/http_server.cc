#include "server/telemetry/http_server.h"

#include <httplib.h>

#include <utility>

#include "base/error.h"

namespace qlinear {
namespace {

httplib::Server::Handler Probe(std::function<bool()> passes) {
  return [passes = std::move(passes)](const httplib::Request&, httplib::Response& response) {
    response.status = passes() ? 200 : 503;
    response.set_content(response.status == 200 ? "ok\n" : "unavailable\n", "text/plain");
  };
}

}  // namespace

HttpServer::HttpServer(Address address, Sources sources)
    : address_(std::move(address)), server_(std::make_unique<httplib::Server>()) {
  server_->Get("/healthz", Probe(std::move(sources.alive)));
  server_->Get("/readyz", Probe(std::move(sources.ready)));
  server_->Get("/metrics", [metrics = std::move(sources.metrics)](const httplib::Request&,
                                                                  httplib::Response& response) {
    response.set_content(metrics(), "text/plain; version=0.0.4; charset=utf-8");
  });
  // Before the library would read a body.
  server_->set_pre_routing_handler(
      [](const httplib::Request& request, httplib::Response& response) {
        using enum httplib::Server::HandlerResponse;
        if (request.method == "GET" || request.method == "HEAD") return Unhandled;
        response.status = 405;
        return Handled;
      });
  // An idle connection holds a thread, and probes must always find one.
  server_->set_keep_alive_max_count(1).set_keep_alive_timeout(1).set_read_timeout(1);
  // The default includes SO_REUSEPORT, with which two servers would share the port.
  server_->set_socket_options([](int socket) {
    const int on = 1;
    setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  });

  Require(!address_.is_unix(), "HTTP needs a host and a port, found {}", address_.ToString());
  const bool bound = address_.port == 0
                         ? (address_.port = server_->bind_to_any_port(address_.host)) > 0
                         : server_->bind_to_port(address_.host, address_.port);
  if (!bound) address_.FailToListen();
  listener_ = std::jthread([this] { server_->listen_after_bind(); });
  // Until then, `stop` would do nothing.
  while (!server_->is_running()) std::this_thread::yield();
}

HttpServer::~HttpServer() { server_->stop(); }

}  // namespace qlinear
