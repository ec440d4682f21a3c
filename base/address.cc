#include "base/address.h"

#include <absl/strings/numbers.h>
#include <netdb.h>

#include <array>
#include <memory>

#include "base/error.h"

namespace qlinear {
namespace {

std::vector<Address> Lookup(const std::string& name, int port) {
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int failure = getaddrinfo(name.empty() ? nullptr : name.c_str(), "0", &hints, &found);
  Require(failure == 0, "cannot resolve {}: {}", Quoted(name), gai_strerror(failure));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> all(found, freeaddrinfo);
  std::vector<Address> ipv4;
  std::vector<Address> ipv6;
  for (; found != nullptr; found = found->ai_next) {
    std::array<char, NI_MAXHOST> host{};
    getnameinfo(found->ai_addr, found->ai_addrlen, host.data(), host.size(), nullptr, 0,
                NI_NUMERICHOST);
    (found->ai_family == AF_INET ? ipv4 : ipv6).push_back({host.data(), port});
  }
  return ipv4.empty() ? ipv6 : ipv4;
}

}  // namespace

std::vector<Address> Address::ResolveAll(const std::string& text) {
  for (const std::string_view scheme : {"unix://", "unix:"}) {
    if (text.starts_with(scheme) && text != scheme)
      return {{.socket_path = text.substr(scheme.size())}};
  }
  const size_t colon = text.rfind(':');
  int port = 0;
  Require(colon != std::string::npos && absl::SimpleAtoi(text.substr(colon + 1), &port) &&
              port >= 0 && port <= 65535,
          "expected HOST:PORT or unix:PATH, found {}", Quoted(text));
  std::string host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return Lookup(host, port);
}

std::string Address::ToString() const {
  if (is_unix()) return "unix:" + socket_path;
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

}  // namespace qlinear
