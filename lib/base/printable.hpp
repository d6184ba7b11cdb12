// Makes untrusted text safe for a terminal.
#pragma once

#include <fmt/core.h>
#include <utf8.h>

namespace nfsrdma::base {

// Controls, and the characters that end a line or reverse the rest of it.
constexpr bool drives_terminal(char32_t code) {
    return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

// Escaping it keeps different names different. A message keeps it, since it may have been escaped before.
enum class Backslash : uint8_t { escape, keep };

// Writes those characters and invalid UTF-8 as \xNN, byte by byte.
inline std::string printable(std::string_view text, Backslash backslash = Backslash::escape) {
    constexpr size_t longest_character = 4;
    std::string result;
    while (!text.empty()) {
        const char* end = text.data();
        const bool is_safe = utf8::find_invalid(text.substr(0, longest_character)) != 0 &&
                             !drives_terminal(utf8::unchecked::next(end)) &&
                             (text[0] != '\\' || backslash == Backslash::keep);
        const size_t length = is_safe ? static_cast<size_t>(end - text.data()) : 1;
        result += is_safe ? text.substr(0, length) : fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
        text.remove_prefix(length);
    }
    return result;
}

} // namespace nfsrdma::base
