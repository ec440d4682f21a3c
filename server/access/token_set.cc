#include "server/access/token_set.h"

#include <absl/strings/ascii.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <utility>

#include "base/log.h"
#include "base/token_file.h"

namespace qlinear {

TokenSet::TokenSet(std::string path)
    : file_(std::move(path),
            [](std::string_view text) { return !absl::StripAsciiWhitespace(text).empty(); }) {
  Replace(TokenFile::ParseStrictly(file_.text(), file_.path()).tokens);
}

TokenSet::Digest TokenSet::DigestOf(std::string_view token) {
  Digest digest;
  SHA256(reinterpret_cast<const uint8_t*>(token.data()), token.size(), digest.data());
  return digest;
}

bool TokenSet::Contains(std::string_view token) const {
  const Digest digest = DigestOf(token);
  const Lock lock(mutex_);
  bool found = false;
  for (const Digest& known : digests_) {
    found |= CRYPTO_memcmp(known.data(), digest.data(), digest.size()) == 0;
  }
  return found;
}

void TokenSet::Reload() {
  if (!file_.Reload()) return;
  const auto [tokens, bad_lines] = TokenFile::Parse(file_.text());
  Replace(tokens);
  if (!bad_lines.empty()) {
    Log(Level::kError, "ignoring lines that are no token",
        {{"file", file_.path()}, {"first", bad_lines.front()}, {"lines", std::ssize(bad_lines)}});
  }
  Log(tokens.empty() ? Level::kError : Level::kInfo, "tokens changed",
      {{"file", file_.path()}, {"tokens", std::ssize(tokens)}});
}

void TokenSet::Replace(const std::vector<std::string>& tokens) {
  const Lock lock(mutex_);
  digests_.clear();
  for (const std::string& token : tokens) digests_.push_back(DigestOf(token));
}

}  // namespace qlinear
