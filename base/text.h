// Other people's text, which may be any bytes.
#pragma once

#include <string>
#include <string_view>

namespace qlinear {

// With U+FFFD in place of whatever is not UTF-8. Protobuf refuses a message with such a string.
std::string ValidUtf8(std::string_view text);
bool IsValidUtf8(std::string_view text);

// Escaped and cut short, fit for a message or a log.
std::string Quoted(std::string_view text);
// The same for a table: whole, and without quotation marks.
std::string Printable(std::string_view text);

}  // namespace qlinear
