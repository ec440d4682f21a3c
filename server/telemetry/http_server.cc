#include "server/telemetry/http_server.h"

#include <boost/asio/generic/stream_protocol.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/beast/core/basic_stream.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/thread_pool.h"

namespace qlinear {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using Protocol = asio::generic::stream_protocol;
using Failure = boost::beast::error_code;
using Page = std::shared_ptr<const std::string>;

// For all of a connection's life. Prometheus gives up after as long.
constexpr Duration kTimeLimit = std::chrono::seconds(10);

// One request and its response. The parser refuses a header of over 8 KiB.
struct Exchange : std::enable_shared_from_this<Exchange> {
  explicit Exchange(asio::io_context& loop) : stream(loop) {}

  void Reply(http::status status, Page text) {
    page = std::move(text);
    response.result(status);
    response.keep_alive(false);
    response.set(http::field::content_type, "text/plain; version=0.0.4; charset=utf-8");
    response.content_length(page->size());
    if (request.get().method() != http::verb::head) response.body() = {page->data(), page->size()};
    http::async_write(stream, response, [self = shared_from_this()](Failure, size_t) {});
  }

  void Reply(http::status status, const char* text) {
    Reply(status, std::make_shared<std::string>(text));
  }

  void ReplyToProbe(bool passes) {
    passes ? Reply(http::status::ok, "ok\n")
           : Reply(http::status::service_unavailable, "unavailable\n");
  }

  boost::beast::basic_stream<Protocol> stream;
  boost::beast::flat_buffer buffer;
  http::request_parser<http::empty_body> request;
  http::response<http::span_body<const char>> response;
  Page page;
};

}  // namespace

class HttpServer::Exchanges {
 public:
  explicit Exchanges(Sources sources) : sources_(std::move(sources)) {}
  ~Exchanges() { loop_.stop(); }

  // Thread-safe.
  void Start(Descriptor socket) {
    const auto exchange = std::make_shared<Exchange>(loop_);
    exchange->stream.socket().assign(Protocol(AF_INET, IPPROTO_TCP), socket.get());
    socket.Release();
    asio::post(loop_, [this, exchange] {
      exchange->stream.expires_after(kTimeLimit);
      http::async_read_header(exchange->stream, exchange->buffer, exchange->request,
                              [this, exchange](Failure failure, size_t) {
                                if (!failure) Route(exchange);
                              });
    });
  }

 private:
  void Route(const std::shared_ptr<Exchange>& exchange) {
    const auto& request = exchange->request.get();
    const auto path = request.target().substr(0, request.target().find('?'));
    if (request.method() != http::verb::get && request.method() != http::verb::head) {
      return exchange->Reply(http::status::method_not_allowed, "");
    }
    if (path == "/healthz") return exchange->ReplyToProbe(sources_.alive());
    if (path == "/readyz") return exchange->ReplyToProbe(sources_.ready());
    if (path != "/metrics") return exchange->Reply(http::status::not_found, "");
    waiting_.push_back(exchange);
    Scrape();
  }

  // All who are waiting share one page.
  void Scrape() {
    if (!being_served_.empty() || waiting_.empty()) return;
    being_served_.swap(waiting_);
    scraper_.Post([this] {
      Page page;
      Catch([&] { page = std::make_shared<std::string>(sources_.metrics()); }).IgnoreError();
      asio::post(loop_, [this, page] {
        for (const auto& exchange : std::exchange(being_served_, {})) {
          page ? exchange->Reply(http::status::ok, page)
               : exchange->Reply(http::status::internal_server_error, "");
        }
        Scrape();
      });
    });
  }

  Sources sources_;
  asio::io_context loop_;
  asio::executor_work_guard<asio::io_context::executor_type> keep_running_{loop_.get_executor()};
  std::vector<std::shared_ptr<Exchange>> waiting_;
  std::vector<std::shared_ptr<Exchange>> being_served_;
  ThreadPool scraper_{1};
  std::jthread thread_{[this] { loop_.run(); }};
};

HttpServer::HttpServer(ListenerOptions options, Sources sources)
    : exchanges_(std::make_unique<Exchanges>(std::move(sources))), listener_(std::move(options)) {
  Require(!address().is_unix(), "HTTP needs a host and a port, found {}", address().ToString());
  listener_.Start([this](Descriptor socket) { exchanges_->Start(std::move(socket)); });
}

HttpServer::~HttpServer() = default;

}  // namespace qlinear
