// What careless and hostile callers do to a server.
#pragma once

#include <list>
#include <string>
#include <vector>

#include "tests/support/raw_socket.h"
#include "tests/support/server_process.h"

namespace qlinear::test {

// None has a token, and none reads a reply.
struct Abuse {
  std::string name;
  int connections = 0;
  std::string bytes;  // Sent on each.
  bool http = false;

  // It lasts until the result is destroyed.
  std::list<RawSocket> Inflict(const ServerProcess& server) const;
};

const std::vector<Abuse>& Abuses();

// Not UTF-8, or with characters at the places where a message may be cut, or with a meaning to
// logs, formats, patterns or paths.
const std::vector<std::string>& OddTexts();

}  // namespace qlinear::test
