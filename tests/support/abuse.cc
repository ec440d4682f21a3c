#include "tests/support/abuse.h"

#include "base/arithmetic.h"

namespace qlinear::test {
namespace {

using namespace std::string_literals;

// HTTP/2, after RFC 9113 and RFC 7541.
enum class FrameType : uint8_t { kData = 0, kHeaders = 1, kSettings = 4, kContinuation = 9 };
constexpr uint8_t kEndStream = 1;
constexpr uint8_t kEndHeaders = 4;
constexpr size_t kLongestFrame = 16 * kKiB;

std::string BigEndian(size_t value, int bytes) {
  std::string text;
  while (bytes-- > 0) text += static_cast<char>(value >> (8 * bytes));
  return text;
}

std::string Frame(FrameType type, uint8_t flags, int stream, const std::string& payload) {
  return BigEndian(payload.size(), 3) + static_cast<char>(type) + static_cast<char>(flags) +
         BigEndian(stream, 4) + payload;
}

std::string Preface() {
  return "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + Frame(FrameType::kSettings, 0, 0, "") +
         Frame(FrameType::kSettings, /*flags=*/1, 0, "");
}

// Both under 127 bytes.
std::string Header(const std::string& name, const std::string& value) {
  return '\0' + BigEndian(name.size(), 1) + name + BigEndian(value.size(), 1) + value;
}

std::string Headers(int stream, const std::string& path, uint8_t flags = kEndHeaders) {
  return Frame(FrameType::kHeaders, flags, stream,
               Header(":method", "POST") + Header(":scheme", "http") + Header(":path", path) +
                   Header(":authority", "test") + Header("content-type", "application/grpc") +
                   Header("te", "trailers"));
}

std::string MessagePrefix(size_t length) { return '\0' + BigEndian(length, 4); }

std::string ThousandRpcs(const std::string& path, bool finished) {
  std::string bytes = Preface();
  for (int stream = 1; stream < 2000; stream += 2) {
    bytes += Headers(stream, path);
    if (finished) bytes += Frame(FrameType::kData, kEndStream, stream, MessagePrefix(0));
  }
  return bytes;
}

std::string Repeated(const std::string& piece, size_t times) {
  std::string text;
  while (times-- > 0) text += piece;
  return text;
}

std::vector<Abuse> MakeAbuses() {
  const std::string check = "/grpc.health.v1.Health/Check";
  const std::string data = Frame(FrameType::kData, 0, 1, std::string(kLongestFrame, 'x'));
  const std::string headers =
      Frame(FrameType::kContinuation, 0, 1, Repeated(Header("x", std::string(100, 'x')), 150));
  return {
      {"Silence", 700, ""},
      {"Noise", 20, Repeated("\xFF\0noise"s, 1000)},
      {"UnfinishedProbes", 9, ThousandRpcs(check, /*finished=*/false)},
      {"UnfinishedCalls", 9, ThousandRpcs("/qlinear.v1.LinearService/Gemv", /*finished=*/false)},
      {"Watches", 9, ThousandRpcs("/grpc.health.v1.Health/Watch", /*finished=*/true)},
      {"OddMethods", 2, ThousandRpcs("/层/\xE5\xB1\xFF%s{}", /*finished=*/true)},
      {"UnfinishedMessages", 16,
       Preface() + Headers(1, check) + Frame(FrameType::kData, 0, 1, MessagePrefix(60 * kMiB)) +
           Repeated(data, 256)},
      {"EndlessHeaders", 16, Preface() + Headers(1, check, /*flags=*/0) + Repeated(headers, 256)},
      {"HttpSilence", 700, "", /*http=*/true},
      {"HttpHalfRequests", 200, "GET /metrics HTTP/1.1\r\nHost:", /*http=*/true},
      {"HttpUnreadPages", 200, "GET /metrics HTTP/1.1\r\n\r\n", /*http=*/true},
      {"HttpEndlessHeaders", 16, "GET /" + std::string(4 * kMiB, 'x'), /*http=*/true},
  };
}

}  // namespace

std::list<RawSocket> Abuse::Inflict(const ServerProcess& server) const {
  std::list<RawSocket> sockets;
  for (int i = 0; i < connections; ++i)
    sockets.emplace_back(http ? server.http_address() : server.address()).Send(bytes);
  return sockets;
}

const std::vector<Abuse>& Abuses() {
  static const std::vector<Abuse> kAll = MakeAbuses();
  return kAll;
}

const std::vector<std::string>& OddTexts() {
  static const std::vector<std::string> kAll{Repeated("层", 67),
                                             "a" + Repeated("😀", 700),
                                             "ab" + Repeated("层", 3000),
                                             "\xFF\xFE",
                                             "\xE5\xB1",
                                             "\xED\xA0\x80",
                                             "\xC0\x80",
                                             "a\0b"s,
                                             "\"}\n{\"event\":\"forged\"",
                                             "%s%n{}{0}\\",
                                             "\x1B[2J\r",
                                             "(((",
                                             "../.."};
  return kAll;
}

}  // namespace qlinear::test
