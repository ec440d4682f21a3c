// What OpenSSL makes of PEM text.
#pragma once

#include <chrono>
#include <string_view>

namespace qlinear {

// At least one certificate, and none cut short.
bool AreWholeCertificates(std::string_view text);
// For the first certificate. An encrypted key is not.
bool IsKeyOf(std::string_view key, std::string_view chain);

struct Validity {
  bool Covers(std::chrono::sys_seconds time) const { return begin <= time && time <= end; }

  std::chrono::sys_seconds begin;
  std::chrono::sys_seconds end;
};
// Of the first certificate, which must be there.
Validity ValidityOf(std::string_view chain);

// Whether the first certificate leads to one of the authorities, at whatever time.
bool LeadsTo(std::string_view chain, std::string_view authorities);

}  // namespace qlinear
