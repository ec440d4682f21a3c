#include "server/checkpoint/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <utility>

#include "base/error.h"

namespace qlinear {
namespace {

constexpr uint32_t kMaxSteps = 100'000;

std::string Explain(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

}  // namespace

Pattern::Pattern(std::string_view text, std::string origin) : origin_(std::move(origin)) {
  int error = 0;
  PCRE2_SIZE position = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, &error,
                            &position, nullptr),
              pcre2_code_free);
  Require(code_ != nullptr, "{}: bad regular expression {:?}: {}", origin_, text, Explain(error));
}

bool Pattern::MatchesStartOf(std::string_view name) const { return Match(name, PCRE2_ANCHORED); }

bool Pattern::IsFoundIn(std::string_view name) const { return Match(name, 0); }

bool Pattern::Match(std::string_view name, unsigned options) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  pcre2_set_match_limit(context.get(), kMaxSteps);
  const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(name.data()),
                                 name.size(), 0, options, match.get(), context.get());
  if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
    Fail(Code::kInvalidArgument, "{}: the regular expression gave up on {:?}: {}", origin_, name,
         Explain(result));
  }
  return result >= 0;
}

}  // namespace qlinear
