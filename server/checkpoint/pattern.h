#pragma once

#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace qlinear {

// A regular expression as Python writes them, lookarounds included. A match that takes too many
// steps is an error, so no pattern can hang a load. Thread-safe.
class Pattern {
 public:
  // `origin` says in errors where the pattern came from.
  Pattern(std::string_view text, std::string origin);

  bool MatchesStartOf(std::string_view name) const;
  bool IsFoundIn(std::string_view name) const;

 private:
  bool Match(std::string_view name, unsigned options) const;

  std::string origin_;
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace qlinear
