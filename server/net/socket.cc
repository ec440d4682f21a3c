#include "server/net/socket.h"

#include <absl/strings/strip.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netdb.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <memory>

#include "base/arithmetic.h"
#include "base/error.h"

namespace qlinear {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

void SetOption(const Descriptor& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof(value));
}

// 0 unless it is a socket.
ino_t InodeOf(int descriptor) {
  struct stat status{};
  return fstat(descriptor, &status) == 0 && S_ISSOCK(status.st_mode) ? status.st_ino : 0;
}

struct SocketName {
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  Address ToAddress() {
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    if (storage.ss_family == AF_UNIX ||
        getnameinfo(get(), size, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
      return {};
    }
    // As gRPC writes it: IPv4 without its IPv6 wrapping, and a link's number in place of its name.
    std::string text = host.data();
    if (const size_t zone = text.find('%'); zone != std::string::npos) {
      text.replace(zone + 1, text.size(),
                   std::to_string(LoadAs<sockaddr_in6>(&storage).sin6_scope_id));
    }
    if (text.find('.') != std::string::npos) text = absl::StripPrefix(text, "::ffff:");
    return {text, std::stoi(port.data())};
  }

  sockaddr_storage storage{};
  socklen_t size = sizeof(storage);
};

// These two return no socket after a failure, and leave its cause in errno.

Descriptor BindUnix(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  Require(path.size() < sizeof(address.sun_path), "a socket's path may have {} bytes, found {}",
          sizeof(address.sun_path) - 1, Quoted(path));
  path.copy(address.sun_path, path.size());
  const auto* name = reinterpret_cast<const sockaddr*>(&address);
  const Descriptor probe(socket(AF_UNIX, SOCK_STREAM | kFlags, 0));
  const bool is_stale = connect(probe.get(), name, sizeof(address)) != 0 && errno == ECONNREFUSED;
  if (is_stale && std::filesystem::is_socket(path)) unlink(path.c_str());
  Descriptor bound(socket(AF_UNIX, SOCK_STREAM | kFlags, 0));
  return bind(bound.get(), name, sizeof(address)) == 0 ? std::move(bound) : Descriptor();
}

Descriptor BindTcp(const std::string& host, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  Require(getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &found) == 0,
          "expected a numeric host, found {}", Quoted(host));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> name(found, freeaddrinfo);
  Descriptor bound(socket(name->ai_family, SOCK_STREAM | kFlags, 0));
  if (!bound) return bound;
  SetOption(bound, SOL_SOCKET, SO_REUSEADDR, 1);
  SetOption(bound, IPPROTO_TCP, TCP_NODELAY, 1);  // Its connections inherit this.
  if (name->ai_family == AF_INET6) SetOption(bound, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  return bind(bound.get(), name->ai_addr, name->ai_addrlen) == 0 ? std::move(bound) : Descriptor();
}

std::string WidestWildcard() {
  return Descriptor(socket(AF_INET6, SOCK_STREAM | kFlags, 0)) ? "::" : "0.0.0.0";
}

}  // namespace

int64_t RaiseDescriptorLimit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  return static_cast<int64_t>((setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised : limit).rlim_cur);
}

Descriptor Listen(Address& address, bool both_families) {
  const bool widen = both_families && (address.host == "0.0.0.0" || address.host == "::");
  Descriptor socket = address.is_unix()
                          ? BindUnix(address.socket_path)
                          : BindTcp(widen ? WidestWildcard() : address.host, address.port);
  constexpr int kBacklog = 4096;
  SocketName name;
  if (!socket || listen(socket.get(), kBacklog) != 0 ||
      getsockname(socket.get(), name.get(), &name.size) != 0) {
    const std::string cause = LastError();
    Fail(Code::kFailedPrecondition, "cannot listen on {}: {}", address.ToString(), cause);
  }
  address.port = name.ToAddress().port;
  return socket;
}

std::optional<Accepted> Accept(const Descriptor& listening) {
  SocketName name;
  Descriptor socket(accept4(listening.get(), name.get(), &name.size, kFlags));
  if (socket) return Accepted{std::move(socket), name.ToAddress()};
  switch (errno) {
    case EMFILE:
    case ENFILE:
    case ENOBUFS:
    case ENOMEM: Fail(Code::kResourceExhausted, "{}", LastError());
    case EBADF:
    case EINVAL:
    case ENOTSOCK: Fail(Code::kUnavailable, "cannot accept connections: {}", LastError());
    default: return std::nullopt;  // Linux reports a new connection's own errors here.
  }
}

int CountWaiting(const Descriptor& listening) {
  tcp_info info{};
  socklen_t size = sizeof(info);
  getsockopt(listening.get(), IPPROTO_TCP, TCP_INFO, &info, &size);
  return static_cast<int>(info.tcpi_unacked);  // What this field means for a listener.
}

WatchedSocket::WatchedSocket(const Descriptor& socket)
    : number_(socket.get()), inode_(InodeOf(number_)) {}

bool WatchedSocket::IsOpen() const { return InodeOf(number_) == inode_; }

bool WatchedSocket::IsConnected() const {
  sockaddr_storage peer{};
  socklen_t size = sizeof(peer);
  return getpeername(number_, reinterpret_cast<sockaddr*>(&peer), &size) == 0 && IsOpen();
}

int64_t WatchedSocket::BytesReadOrStuck() const {
  tcp_info info{};
  socklen_t size = sizeof(info);
  int unread = 0;
  int unsent = 0;
  const bool answered = getsockopt(number_, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
                        ioctl(number_, SIOCINQ, &unread) == 0 &&
                        ioctl(number_, SIOCOUTQ, &unsent) == 0;
  return answered && IsOpen() ? static_cast<int64_t>(info.tcpi_bytes_received) - unread + unsent
                              : 0;
}

void WatchedSocket::HangUp() const {
  if (!IsOpen()) return;
  // A copy cannot turn into another socket between the check and the call.
  const Descriptor copy(fcntl(number_, F_DUPFD_CLOEXEC, 0));
  if (InodeOf(copy.get()) != inode_) return;
  // This resets a TCP connection. After a polite end, the kernel would keep what is still unsent.
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  std::ignore = connect(copy.get(), &nowhere, sizeof(nowhere));
  shutdown(copy.get(), SHUT_RDWR);
}

}  // namespace qlinear
