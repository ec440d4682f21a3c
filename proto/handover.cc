#include "proto/handover.h"

#include <absl/strings/escaping.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <string>

#include "base/arithmetic.h"
#include "base/error.h"

namespace qlinear::shm {
namespace {

void Check(bool succeeded, std::string_view action) {
  if (!succeeded) Fail(Code::kFailedPrecondition, "cannot {}: {}", action, LastError());
}

std::string RandomText() {
  std::string bytes(16, '\0');
  Check(getentropy(bytes.data(), bytes.size()) == 0, "draw random bytes");
  return absl::BytesToHexString(bytes);
}

struct Name {
  Name() = default;
  explicit Name(std::string_view abstract) {
    const size_t length = abstract.copy(address.sun_path + 1, sizeof(address.sun_path) - 1);
    size = offsetof(sockaddr_un, sun_path) + 1 + length;
  }

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&address); }

  sockaddr_un address{.sun_family = AF_UNIX};
  socklen_t size = sizeof(address);
};

Descriptor NewSocket() {
  return Descriptor(socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

// Returns its name.
std::string BindAtRandom(const Descriptor& socket) {
  std::string text = "qlinear-" + RandomText();
  Name name(text);
  Check(bind(socket.get(), name.get(), name.size) == 0, "open a Unix socket");
  return text;
}

// An empty datagram with room for one descriptor.
struct Parcel {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_control = control.data(), .msg_controllen = control.size()};
};

}  // namespace

Counter::Counter() : socket_(NewSocket()) {
  invitation_.set_socket(BindAtRandom(socket_));
  invitation_.set_ticket(RandomText());
}

void Counter::HandOver(const Descriptor& memory) const {
  // Strangers' datagrams may lie before the ticket, and may keep coming.
  constexpr int kMostDatagrams = 64;
  for (int i = 0; i < kMostDatagrams; ++i) {
    Name sender;
    std::string ticket(invitation_.ticket().size(), '\0');
    if (recvfrom(socket_.get(), ticket.data(), ticket.size(), 0, sender.get(), &sender.size) < 0)
      break;
    if (ticket != invitation_.ticket()) continue;
    Parcel parcel;
    parcel.message.msg_name = sender.get();
    parcel.message.msg_namelen = sender.size;
    cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
    header->cmsg_len = CMSG_LEN(sizeof(int));
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    StoreAs<int>(CMSG_DATA(header), 0, memory.get());
    return Check(sendmsg(socket_.get(), &parcel.message, 0) == 0, "send the shared memory");
  }
  Fail(Code::kFailedPrecondition, "the ticket has not come");
}

Claim::Claim(const v1::AttachResponse& invitation) : socket_(NewSocket()) {
  Name server(invitation.socket());
  Check(connect(socket_.get(), server.get(), server.size) == 0,
        "share memory with a server on another machine");
  BindAtRandom(socket_);  // Only now, when no one but the server can send to it.
  const std::string& ticket = invitation.ticket();
  Check(send(socket_.get(), ticket.data(), ticket.size(), 0) > 0, "send the ticket");
}

Descriptor Claim::Collect() const {
  Parcel parcel;
  Check(recvmsg(socket_.get(), &parcel.message, MSG_CMSG_CLOEXEC) == 0, "get the shared memory");
  const cmsghdr* header = CMSG_FIRSTHDR(&parcel.message);
  if (header == nullptr) Fail(Code::kResourceExhausted, "no descriptor is free for shared memory");
  return Descriptor(LoadAs<int>(CMSG_DATA(header)));
}

}  // namespace qlinear::shm
